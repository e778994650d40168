"""Simulated photos for the tests."""

import io
from functools import cache

import numpy as np
from PIL import ExifTags, Image

from teaapp.simulator.scene import draw_scene


@cache
def make_scene(seed=1, stage=5, layout="shoot", surface="paper", size=(640, 480)):
    """Return a cached simulated scene. Copy its arrays before modifying them."""
    return draw_scene(seed, stage, layout=layout, surface=surface, size=size)


def encode_test_image(image, image_format="JPEG", **options):
    """Encode an array or a Pillow image. JPEG quality defaults to 95."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image)
    if image_format == "JPEG":
        options.setdefault("quality", 95)
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def make_jpeg(*args, **options):
    """Return the photo of `make_scene` as a JPEG."""
    return encode_test_image(make_scene(*args, **options).photo)


def write_file(path, data):
    """Write `data`, creating the parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_class_directories(directory, stages, count, first_seed=100):
    """Write `count` photos for each directory name in `stages`, at its stage, with unique seeds."""
    for class_index, (name, stage) in enumerate(stages.items()):
        for index in range(count):
            seed = first_seed + index * len(stages) + class_index
            write_file(directory / name / f"{seed}.jpg", make_jpeg(seed, stage, size=(400, 300)))
    return directory


def make_noise_photo(seed, **options):
    """Return a tiny photo that is unique to `seed`, for tests that run no model."""
    return encode_test_image(
        np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8), **options
    )


def make_tinted_photo(seed, label):
    """Return a tiny noise photo tinted by `label`, green or red, which a model can learn."""
    noise = np.random.default_rng(seed).integers(0, 120, (48, 64, 3), np.uint8)
    return encode_test_image(noise + np.uint8([130, 20, 0] if label == "red" else [20, 130, 0]))


def write_tinted_dataset(directory, seeds):
    """Write a tinted photo for each seed: even seeds in `green/`, odd seeds in `red/`."""
    for seed in seeds:
        label = ("green", "red")[seed % 2]
        write_file(directory / label / f"{seed}.jpg", make_tinted_photo(seed, label))
    return directory


def encode_with_capture_time(image, taken_at, utc_offset=None):
    """Return a JPEG with an EXIF capture time and, optionally, an offset such as "+08:00"."""
    exif = Image.Exif()
    tags = {ExifTags.Base.DateTimeOriginal: f"{taken_at:%Y:%m:%d %H:%M:%S}"}
    exif[ExifTags.IFD.Exif] = tags | (
        {ExifTags.Base.OffsetTimeOriginal: utc_offset} if utc_offset else {}
    )
    return encode_test_image(image, exif=exif.tobytes())


def make_multi_leaf_image(*seeds):
    """Return separate leaves in a row, one for each seed. Only the last is browned."""
    image = np.full((480, 480 * len(seeds), 3), 225, np.uint8)
    for index, seed in enumerate(seeds):
        scene = make_scene(seed, 6 if seed == seeds[-1] else 1, "leaf", size=(400, 400))
        image[40:440, 480 * index + 40 :][:, :400][scene.leaf_mask] = scene.photo[scene.leaf_mask]
    return image


def make_gps_exif():
    """Return an EXIF block with a GPS position, a capture time and an orientation."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (25.0, 3.0, 42.0), 3: "E", 4: (117.0, 51.0, 9.0)}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2026:05:04 21:30:00"}
    return exif.tobytes()
