"""The simulated example photos that ship with the app."""

from functools import cache
from pathlib import Path

from teaapp import paths
from teaapp.reports.images import INLINE_THUMBNAIL_SIDE_PX, encode_image_uri
from teaapp.vision.decoding import decode_photo


def list_example_paths() -> dict[str, Path]:
    """Return each example's path by its file name, in stage order."""
    return {path.name: path for path in sorted((paths.ASSET_DIRECTORY / "examples").glob("*.jpg"))}


@cache
def load_example_thumbnails() -> dict[str, str]:
    """Return each example's thumbnail, as a data URI, by its file name."""
    return {
        name: encode_image_uri(
            decode_photo(path.read_bytes(), long_side_px=2 * INLINE_THUMBNAIL_SIDE_PX).pixels
        )
        for name, path in list_example_paths().items()
    }
