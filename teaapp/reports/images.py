"""Images as data URIs: one response carries them all, and none is left in a shared cache."""

import base64
from collections.abc import Iterable

from teaapp.array_types import ImageArray
from teaapp.concurrency import parallel_map
from teaapp.i18n.messages import UserError
from teaapp.storage.repositories.photos import load_thumbnail
from teaapp.storage.workspace import Workspace
from teaapp.vision.decoding import resize_long_side
from teaapp.vision.encoding import encode_image

MAX_DISPLAY_SIDE_PX = 1600  # the paper's procedure works at full size, more than a screen holds
INLINE_THUMBNAIL_SIDE_PX = 160


def encode_image_uri(image: ImageArray, max_side_px: int = MAX_DISPLAY_SIDE_PX) -> str:
    """Encode an RGB `image` as JPEG, and a mask or an RGBA layer as PNG."""
    image = resize_long_side(image, min(max_side_px, max(image.shape[:2])))
    if image.shape[2:] != (3,):
        return build_data_uri(encode_image(image, ".png"), "png")
    return build_data_uri(encode_image(image, ".jpg"), "jpeg")


def load_thumbnail_uris(workspace: Workspace, hashes: Iterable[str]) -> list[str]:
    """Return each stored photo's thumbnail, or an empty string if its file is damaged."""

    def load_uri(sha256: str) -> str:
        try:
            return build_data_uri(load_thumbnail(workspace, sha256), "jpeg")
        except UserError:
            return ""

    return list(parallel_map(load_uri, hashes))


def build_data_uri(data: bytes, subtype: str) -> str:
    """Return a data URI for an image file of the MIME `subtype`, such as "png"."""
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"
