"""Removing location metadata from a photo file, without changing its pixels."""

import io
import re
import struct
from contextlib import suppress
from itertools import islice

from PIL import ExifTags, Image, PngImagePlugin

from teaapp.vision.decoding import decode_photo

# Each pattern starts with fixed bytes, which makes a search through megabytes twenty times as fast.
_TIFF_HEADER_PATTERNS = re.compile(rb"II\*\0"), re.compile(rb"MM\0\*")
_XMP_GPS_PATTERN = re.compile(
    rb""":\w{0,40}(?:GPS|Gps|Latitude|Longt?itude)\w{0,40}(?:\s{0,40}=\s{0,40}["']|>)([^<"']+)"""
)
# Coordinates in a motion photo's video. A match starts 3 bytes in, at the first decimal point.
_ISO_6709_PATTERN = re.compile(rb"\.(?<=[+-]\d\d\.)\d{3,}[+-]\d{3}\.\d{3,}")

MAX_TIFF_HEADERS = 100
_MAX_IFD_ENTRIES = 500
_IFD_ENTRY_BYTES = 12
_TIFF_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
_TIFF_POINTER_TYPES = (4, 13)  # LONG and IFD


def detect_suffixes(data: bytes) -> list[str]:
    """Return the file suffixes that match a photo's format, the conventional one first."""
    image_format = (Image.open(io.BytesIO(data)).format or "").replace("MPO", "JPEG")
    default_suffix = {"JPEG": ".jpg", "HEIF": ".heic"}.get(image_format, f".{image_format.lower()}")
    extensions = Image.registered_extensions()
    return [
        default_suffix,
        *(suffix for suffix in extensions if extensions[suffix] == image_format),
    ]


def strip_gps_metadata(data: bytes) -> bytes:
    """Overwrite the location in every EXIF, XMP and video block: a file may hold several images.

    If it cannot be overwritten safely, return the photo re-encoded as PNG.
    """
    image = Image.open(io.BytesIO(data))
    if isinstance(image, PngImagePlugin.PngImageFile):  # chunks are checksummed or compressed
        return _reencode_as_png(data) if _has_png_location(image) else data
    header_offsets = [
        match.start()
        for pattern in _TIFF_HEADER_PATTERNS
        for match in islice(pattern.finditer(data), MAX_TIFF_HEADERS)
    ]
    if len(header_offsets) >= MAX_TIFF_HEADERS:
        return _reencode_as_png(data)
    buffer = bytearray(data)
    for header_offset in header_offsets:
        with suppress(struct.error, KeyError):  # pixel data can match a header by chance
            for start, end in _find_gps_spans(data, header_offset):
                buffer[start:end] = bytes(len(buffer[start:end]))
    text_spans = [match.span(1) for match in _XMP_GPS_PATTERN.finditer(data)]
    text_spans += [(match.start() - 3, match.end()) for match in _ISO_6709_PATTERN.finditer(data)]
    for start, end in text_spans:
        buffer[start:end] = b" " * (end - start)
    stripped = bytes(buffer)
    return _reencode_as_png(data) if _has_gps(Image.open(io.BytesIO(stripped))) else stripped


def _find_gps_spans(data: bytes, header_offset: int) -> list[tuple[int, int]]:
    """Return the byte ranges of the GPS directory (IFD) and its values in one TIFF block."""
    byte_order = "<" if data[header_offset : header_offset + 2] == b"II" else ">"

    def read_entries(ifd_offset: int) -> list[tuple[int, ...]]:
        """Return the (tag, type, count, offset) of each entry."""
        (entry_count,) = struct.unpack_from(f"{byte_order}H", data, header_offset + ifd_offset)
        start = header_offset + ifd_offset + 2
        return [
            struct.unpack_from(f"{byte_order}HHII", data, start + index * _IFD_ENTRY_BYTES)
            for index in range(min(entry_count, _MAX_IFD_ENTRIES))
        ]

    (first_ifd_offset,) = struct.unpack_from(f"{byte_order}I", data, header_offset + 4)
    for tag, tag_type, count, offset in read_entries(first_ifd_offset):
        if (
            tag == ExifTags.IFD.GPSInfo
            and tag_type in _TIFF_POINTER_TYPES
            and count == 1
            and offset
        ):
            gps_entries = read_entries(offset)
            spans = []
            for _, value_type, value_count, value_offset in gps_entries:
                start = header_offset + value_offset
                size = _TIFF_TYPE_BYTES[value_type] * value_count
                if 4 < size < 2**16:  # a value of up to 4 bytes is stored in its entry
                    spans.append((start, start + size))
            ifd_start = header_offset + offset
            return [*spans, (ifd_start, ifd_start + 2 + _IFD_ENTRY_BYTES * len(gps_entries))]
    return []


def _has_gps(image: Image.Image) -> bool:
    try:
        return bool(image.getexif().get_ifd(ExifTags.IFD.GPSInfo))
    except Exception:  # a malformed block, which may hold anything
        return True


def _has_png_location(image: PngImagePlugin.PngImageFile) -> bool:
    texts = [f"{key} {text}".lower() for key, text in image.text.items()]
    return _has_gps(image) or any(re.search("gps|latitude|raw profile", text) for text in texts)


def _reencode_as_png(data: bytes) -> bytes:
    """Return a PNG of the decoded pixels that keeps only the capture time, which groups bursts."""
    photo = decode_photo(data, long_side_px=None)
    exif = Image.Exif()
    if photo.taken_at:
        timestamp = photo.taken_at.strftime("%Y:%m:%d %H:%M:%S")
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: timestamp}
    file = io.BytesIO()
    Image.fromarray(photo.pixels).save(file, "PNG", exif=exif, compress_level=3)
    return file.getvalue()
