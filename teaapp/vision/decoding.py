"""Decoding any supported photo file to upright 8-bit sRGB pixels, and resizing."""

import io
import threading
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from teaapp.allocator import is_out_of_memory
from teaapp.array_types import ImageArray
from teaapp.i18n import codes
from teaapp.i18n.messages import UserError

MAX_PHOTO_BYTES = 60_000_000
MAX_PHOTO_PIXELS = 210_000_000
# Larger photos are decoded one at a time, since each may take gigabytes.
MAX_CONCURRENT_DECODE_PIXELS = 30_000_000
WORKING_SIDE_PX = 768  # the default mask procedure's kernels and areas assume this long side

# Pillow opens MPO as JPEG. Its other formats are not photos, and one (EPS) runs a program.
_FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP", "GIF")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_CODEC_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError)
_LARGE_DECODE_LOCK = threading.Lock()
_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))

pillow_heif.register_heif_opener()
# Pillow's limit would refuse a 200 MP phone photo; MAX_PHOTO_PIXELS replaces it.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # malformed EXIF is ignored


@dataclass(frozen=True)
class DecodedPhoto:
    """RGB pixels of shape (height, width, 3), with the photo's metadata."""

    pixels: ImageArray
    original_long_side_px: int  # before any resizing
    taken_at: datetime | None = None  # by the camera's clock
    utc_offset: timedelta | None = None  # of that clock, if the file records it
    is_white_balanced: bool = False  # whether a white card's gains have been applied


def check_file_size(size_bytes: int) -> None:
    """Raise `UserError` for an empty or oversized file, before it is read or uploaded."""
    if size_bytes == 0:
        raise UserError(codes.FILE_EMPTY)
    if size_bytes > MAX_PHOTO_BYTES:
        raise UserError(codes.FILE_TOO_LARGE, limit=MAX_PHOTO_BYTES // 10**6)


def read_photo_file(path: Path) -> bytes:
    """Return the file's bytes, or raise `UserError` if it is unreadable, empty or too large."""
    try:
        check_file_size(path.stat().st_size)
        return path.read_bytes()
    except (OSError, ValueError) as error:  # ValueError: an invalid path, as with a null byte
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise UserError(codes.FILE_UNREADABLE, cause=cause) from error


def is_photo_file(path: Path) -> bool:
    """Return whether the file's suffix or, failing that, its header is of a supported format."""
    if Image.registered_extensions().get(path.suffix.lower()) in _FORMATS:
        return True
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except _CODEC_ERRORS:
        return False


def decode_photo(
    data: bytes, *, long_side_px: int | None = WORKING_SIDE_PX, max_pixels: int = MAX_PHOTO_PIXELS
) -> DecodedPhoto:
    """Decode a photo, scaled up or down to `long_side_px`; None keeps the original size.

    Raises:
        UserError: If `data` is not a valid photo, or has more than `max_pixels`.
    """
    check_file_size(len(data))
    with ExitStack() as exit_stack:
        return _decode(data, long_side_px, max_pixels, exit_stack)


def _decode(
    data: bytes, long_side_px: int | None, max_pixels: int, exit_stack: ExitStack
) -> DecodedPhoto:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise UserError(codes.IMAGE_TOO_LARGE, limit=max_pixels // 10**6)
        original_long_side_px = max(image.size)
        aspect_ratio = min(image.size) / max(image.size)
        if long_side_px:
            is_landscape = image.width >= image.height
            image.draft(None, _compute_scaled_size(is_landscape, aspect_ratio, long_side_px))
        if image.width * image.height > MAX_CONCURRENT_DECODE_PIXELS:
            exit_stack.enter_context(_LARGE_DECODE_LOCK)
        image.load()
    except UnidentifiedImageError as error:
        raise UserError(codes.FILE_NOT_IMAGE) from error
    except _CODEC_ERRORS as error:
        if is_out_of_memory(error):
            raise
        raise UserError(codes.FILE_TRUNCATED) from error

    transpose, taken_at, utc_offset = _read_exif(image)
    icc_profile = image.info.get("icc_profile")
    opaque = _convert_to_opaque_8_bit(image)
    # Converting to NumPy copies the pixels twice, so Pillow first reduces a large image.
    reduction_factor = 1
    if long_side_px and opaque.width * opaque.height > MAX_CONCURRENT_DECODE_PIXELS:
        reduction_factor = max(opaque.size) // (2 * long_side_px)
    pixels = np.asarray(opaque.reduce(reduction_factor) if reduction_factor > 1 else opaque)
    if long_side_px:
        size = _compute_scaled_size(opaque.width >= opaque.height, aspect_ratio, long_side_px)
        pixels = resize_image(pixels, size)
    if transpose is not None or icc_profile or opaque.mode != "RGB":
        resized = Image.frombytes(opaque.mode, pixels.shape[1::-1], pixels.tobytes())
        if transpose is not None:
            resized = resized.transpose(transpose)
        pixels = np.asarray(_convert_to_srgb(resized, icc_profile))
    pixels = np.require(pixels, requirements="W")
    return DecodedPhoto(pixels, original_long_side_px, taken_at, utc_offset)


def resize_image(image: ImageArray, size: tuple[int, int]) -> ImageArray:
    """Resize to (width, height): by area when shrinking, so that fine detail does not alias."""
    is_downscaling = size[0] < image.shape[1]
    return cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    )


def resize_long_side(image: ImageArray, long_side_px: int) -> ImageArray:
    """Scale the long side to `long_side_px`, preserving the aspect ratio."""
    height, width = image.shape[:2]
    if max(height, width) == long_side_px:
        return image
    return resize_image(
        image,
        _compute_scaled_size(
            width >= height, min(height, width) / max(height, width), long_side_px
        ),
    )


def _compute_scaled_size(
    is_landscape: bool, aspect_ratio: float, long_side_px: int
) -> tuple[int, int]:
    short_side_px = max(1, round(long_side_px * aspect_ratio))
    return (long_side_px, short_side_px) if is_landscape else (short_side_px, long_side_px)


def _read_exif(
    image: Image.Image,
) -> tuple[Image.Transpose | None, datetime | None, timedelta | None]:
    # `ImageOps.exif_transpose` also rewrites the tags, so it fails on an unused malformed one.
    transpose = taken_at = utc_offset = None
    with suppress(Exception):  # a malformed block raises anything from struct.error to TypeError
        exif = image.getexif()
        transpose = _TRANSPOSE_BY_ORIENTATION.get(exif.get(ExifTags.Base.Orientation, 1))
        tags = exif.get_ifd(ExifTags.IFD.Exif)
        taken_at = datetime.strptime(tags[ExifTags.Base.DateTimeOriginal], "%Y:%m:%d %H:%M:%S")
        utc_offset = datetime.strptime(tags[ExifTags.Base.OffsetTimeOriginal], "%z").utcoffset()
    return transpose, taken_at, utc_offset


def _convert_to_opaque_8_bit(image: Image.Image) -> Image.Image:
    """Return an image with 8 bits a channel, with any transparency composited onto white."""
    if image.mode.startswith("I"):  # `convert` would clip 16-bit gray to white
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGB", image.size, "white")
        rgba = image if image.mode == "RGBA" else image.convert("RGBA")
        background.paste(rgba, mask=rgba)
        return background
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if icc_profile:
        with suppress(ImageCms.PyCMSError):  # viewers show a photo with a broken profile as sRGB
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(icc_profile), _SRGB, outputMode="RGB"
            )
            image = converted or image
    return image.convert("RGB")
