"""Encoders for the file variants that phones, scanners and editors produce."""

import struct

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from tests.photos import encode_test_image

pillow_heif.register_heif_opener()

# Display P3's primaries, adapted to D50, as in Apple's profile.
P3_PRIMARIES = np.array(
    [[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0010, 0.0419, 0.7841]]
)
SRGB_PRIMARIES = np.array(
    [[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]]
)


def build_p3_icc_profile():
    """Return a Display P3 profile: sRGB's, which has the same tone curve, with other primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), P3_PRIMARIES.T, strict=True):
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 65536) for value in primary))
    return bytes(profile)


def convert_to_p3(image):
    """Convert sRGB pixels to Display P3."""
    encoded = image / 255
    linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    linear = (linear @ (np.linalg.inv(P3_PRIMARIES) @ SRGB_PRIMARIES).T).clip(0, 1)
    encoded = np.where(linear < 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)


def encode_with_orientation(image, orientation, image_format="JPEG", **options):
    """Encode `image` so that it is upright only after the EXIF `orientation` is applied."""
    stored = {
        2: image[:, ::-1],
        3: image[::-1, ::-1],
        4: image[::-1],
        5: image.transpose(1, 0, 2),
        6: np.rot90(image),
        7: image[::-1, ::-1].transpose(1, 0, 2),
        8: np.rot90(image, -1),
    }[orientation]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_test_image(
        np.ascontiguousarray(stored), image_format, exif=exif.tobytes(), **options
    )


def encode_16_bit(image, suffix):
    """Encode `image` with 16 bits a channel."""
    return cv2.imencode(suffix, image[..., ::-1].astype(np.uint16) * 257)[1].tobytes()


ENCODERS_BY_FILENAME = {
    **{
        f"exif-{orientation}.jpg": lambda image, orientation=orientation: encode_with_orientation(
            image, orientation
        )
        for orientation in range(2, 9)
    },
    "turned.heic": lambda image: encode_with_orientation(image, 6, "HEIF", quality=90),
    "turned.tif": lambda image: encode_with_orientation(image, 6, "TIFF"),
    "turned.webp": lambda image: encode_with_orientation(image, 8, "WEBP", quality=95),
    "turned.avif": lambda image: encode_with_orientation(image, 6, "AVIF", quality=90, speed=10),
    "turned.png": lambda image: encode_with_orientation(image, 6, "PNG"),
    "bad-exif.jpg": lambda image: encode_test_image(
        image, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f" + b"junk" * 9
    ),
    "not-exif.jpg": lambda image: encode_test_image(image, exif=b"Exif\0\0nonsense"),
    "progressive.JPG": lambda image: encode_test_image(image, progressive=True),
    "mpo.jpg": lambda image: encode_test_image(
        image, "MPO", quality=95, save_all=True, append_images=[Image.new("RGB", (64, 48))]
    ),
    "16-bit.png": lambda image: encode_16_bit(image, ".png"),
    "16-bit.tiff": lambda image: encode_16_bit(image, ".tiff"),
    "opaque-alpha.png": lambda image: encode_test_image(
        Image.fromarray(image).convert("RGBA"), "PNG"
    ),
    "cmyk.jpg": lambda image: encode_test_image(Image.fromarray(image).convert("CMYK")),
    "p3.jpg": lambda image: encode_test_image(
        convert_to_p3(image), icc_profile=build_p3_icc_profile()
    ),
    "p3.heic": lambda image: encode_test_image(
        convert_to_p3(image), "HEIF", quality=90, icc_profile=build_p3_icc_profile()
    ),
    "broken-profile.jpg": lambda image: encode_test_image(image, icc_profile=b"not a profile"),
    "palette.png": lambda image: encode_test_image(
        Image.fromarray(image).quantize(256, kmeans=1), "PNG"
    ),
    "铁观音 第一摇.bmp": lambda image: encode_test_image(image, "BMP"),
    "really-a-png.jpg": lambda image: encode_test_image(image, "PNG"),
}
