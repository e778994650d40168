import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from teaapp.vision.decoding import decode_photo
from teaapp.vision.exif import strip_gps_metadata
from tests.photos import encode_test_image, make_gps_exif, make_noise_photo, make_scene

XMP = (
    b'<x:xmpmeta><r exif:GPSLatitude="25,3.7N"><exif:GPSLongitude>118,11.2E</exif:GPSLongitude></r>'
)


@pytest.mark.parametrize("image_format", ["JPEG", "MPO", "HEIF", "AVIF", "WEBP", "PNG", "TIFF"])
def test_location_is_removed_and_pixels_and_capture_time_are_preserved(image_format):
    options = (
        {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}
        if image_format == "MPO"
        else {}
    )
    original = encode_test_image(
        make_scene().photo[:96, :128], image_format, exif=make_gps_exif(), xmp=XMP, **options
    )
    assert Image.open(io.BytesIO(original)).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    stripped = strip_gps_metadata(original)
    assert not Image.open(io.BytesIO(stripped)).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    for location_bytes in (
        b"25,3.7N",
        b"118,11.2E",
        *(struct.pack(f"{byte_order}II", 117, 1) for byte_order in "<>"),
    ):
        assert location_bytes not in stripped
    before = decode_photo(original, long_side_px=None)
    after = decode_photo(stripped, long_side_px=None)
    assert np.array_equal(before.pixels, after.pixels) and before.taken_at == after.taken_at
    assert Image.open(io.BytesIO(stripped)).format == image_format


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "GIF"])
def test_photo_without_a_location_is_unchanged(image_format):
    data = make_noise_photo(0, image_format=image_format)
    assert strip_gps_metadata(data) == data
