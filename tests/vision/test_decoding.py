import struct
import zlib
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from teaapp.i18n.messages import UserError
from teaapp.vision.decoding import MAX_PHOTO_BYTES, decode_photo, read_photo_file
from tests.photos import encode_test_image, make_jpeg, make_scene
from tests.vision.file_variants import ENCODERS_BY_FILENAME, convert_to_p3

IMAGE_FORMATS = ["JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP"]
SMALL_FILES_BY_FORMAT = {
    image_format: encode_test_image(make_scene().photo[::4, ::4].copy(), image_format)
    for image_format in IMAGE_FORMATS
}


@pytest.mark.parametrize("filename", ENCODERS_BY_FILENAME)
def test_every_file_variant_decodes_to_the_original_pixels(filename):
    scene = make_scene()
    pixels = decode_photo(ENCODERS_BY_FILENAME[filename](scene.photo), long_side_px=None).pixels
    assert pixels.shape == scene.photo.shape and pixels.dtype == np.uint8
    error = (pixels.astype(float) - scene.photo)[scene.leaf_mask]
    assert np.abs(error).mean() < 4
    assert np.abs(error.mean(0)).max() < 1.2  # no color cast


def test_p3_pixels_differ_from_srgb_without_their_profile():
    scene = make_scene()
    error = (convert_to_p3(scene.photo).astype(float) - scene.photo)[scene.leaf_mask]
    assert np.abs(error.mean(0)).max() > 4


def test_transparency_is_composited_onto_white():
    scene = make_scene()
    cutout = np.dstack([scene.photo, scene.leaf_mask * np.uint8(255)])
    pixels = decode_photo(encode_test_image(cutout, "PNG"), long_side_px=None).pixels
    assert (pixels[~scene.leaf_mask] == 255).all()
    assert (pixels[scene.leaf_mask] == scene.photo[scene.leaf_mask]).all()


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bit_gray_keeps_its_levels(image_format):
    gray = make_scene().photo[..., 1]
    pixels = decode_photo(
        encode_test_image(gray.astype(np.uint16) * 257, image_format), long_side_px=None
    ).pixels
    assert (pixels == gray[..., None]).all()


def test_capture_time_is_read():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:05:04 02:30:00"
    photo = decode_photo(encode_test_image(make_scene().photo, exif=exif))
    assert photo.taken_at == datetime(2024, 5, 4, 2, 30)


@given(st.integers(1, 900), st.integers(1, 900))
def test_any_shape_is_resized_to_the_working_size(width, height):
    photo = decode_photo(encode_test_image(Image.new("RGB", (width, height), "green")))
    assert max(photo.pixels.shape[:2]) == 768 and photo.original_long_side_px == max(width, height)
    assert (photo.pixels.shape[1] >= photo.pixels.shape[0]) == (width >= height)


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
def test_truncated_file_is_reported_as_truncated(image_format):
    with pytest.raises(UserError, match=r"truncated|damaged"):
        decode_photo(
            SMALL_FILES_BY_FORMAT[image_format][: len(SMALL_FILES_BY_FORMAT[image_format]) * 2 // 3]
        )


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=3))
def test_corrupt_header_gives_an_image_or_a_user_error(image_format, changes):
    data = bytearray(SMALL_FILES_BY_FORMAT[image_format])
    for offset, value in changes:
        data[offset] = value
    try:
        assert decode_photo(bytes(data)).pixels.shape[2] == 3
    except UserError as error:
        assert "The " in str(error)


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b"%PDF-1.7 leaf", "not a photo")])
def test_non_image_errors_name_their_cause(data, cause):
    with pytest.raises(UserError, match=cause):
        decode_photo(data)


def test_pixel_limit_is_checked_from_the_header():
    png = bytearray(SMALL_FILES_BY_FORMAT["PNG"])
    struct.pack_into(">II", png, 16, 15_000, 14_001)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    with pytest.raises(UserError, match="210 megapixels"):
        decode_photo(bytes(png))


def test_200_megapixel_photo_is_decoded():
    photo = decode_photo(encode_test_image(Image.new("L", (16_320, 12_240), 90)))
    assert photo.pixels.shape == (576, 768, 3) and photo.pixels.mean() == pytest.approx(90, abs=1)


def test_file_over_the_byte_limit_is_rejected(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.write(make_jpeg())
        file.truncate(MAX_PHOTO_BYTES + 1)
    with pytest.raises(UserError, match="60 MB"):
        read_photo_file(tmp_path / "huge.jpg")
