"""Random fields, and the array operations that the simulator's modules share."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import numpy.typing as npt

ImageArray = npt.NDArray[np.uint8]
"""RGB, of shape (height, width, 3)."""

FloatField = npt.NDArray[Any]
"""float32: (height, width) values, or (3, height, width) RGB planes from 0 to 255."""

Shape = tuple[int, ...]


def generate_smooth_noise(
    rng: np.random.Generator, shape: Shape, scale_x_px: float, scale_y_px: float = 0
) -> FloatField:
    """Return noise with a standard deviation near 1, and features of the given scales.

    A `scale_y_px` of 0 means the same as `scale_x_px`.
    """
    height, width = shape[:2]
    scale_y_px = scale_y_px or scale_x_px
    # Large features are oversampled and blurred, or the grid would show in their gradients.
    oversampling = 3 if min(scale_x_px, scale_y_px) > 9 else 1
    rows = min(int(oversampling * height / scale_y_px) + 3, height)
    columns = min(int(oversampling * width / scale_x_px) + 3, width)
    grid: FloatField = rng.standard_normal((rows, columns), dtype=np.float32)
    if oversampling > 1:
        grid = apply_gaussian_blur(grid, 1.3) * 4.2
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def generate_fractal_noise(rng: np.random.Generator, shape: Shape, scale_px: float) -> FloatField:
    """Return three octaves of `generate_smooth_noise`, which gives irregular contours."""
    total: FloatField = 0.85 * generate_smooth_noise(rng, shape, scale_px)
    total += 0.42 * generate_smooth_noise(rng, shape, scale_px / 3)
    total += 0.2 * generate_smooth_noise(rng, shape, scale_px / 8)
    return total


def apply_gaussian_blur(field: FloatField, sigma: float) -> FloatField:
    """Blur `field`. A large `sigma` is applied at a reduced resolution, which is much faster."""
    height, width = field.shape[:2]
    reduction_factor = int(sigma / 2)
    if reduction_factor < 2:
        return cv2.GaussianBlur(field, (0, 0), max(sigma, 0.05))
    reduced_size = (max(width // reduction_factor, 1), max(height // reduction_factor, 1))
    small = cv2.resize(field, reduced_size, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / reduction_factor), (width, height))


def apply_linear_ramp(field: FloatField, low: float, high: float) -> FloatField:
    """Map `low` to 0 and `high` to 1 linearly, and clip. `low` may exceed `high`."""
    scaled: FloatField = (field - float(low)) * float(1 / (high - low))
    return scaled.clip(0, 1, out=scaled)


def build_coordinate_grid(shape: Shape) -> tuple[FloatField, FloatField]:
    """Return pixel coordinates as a row of x and a column of y, which broadcast to `shape`."""
    return (
        np.arange(shape[1], dtype=np.float32)[None, :],
        np.arange(shape[0], dtype=np.float32)[:, None],
    )


def interpolate_color(colors: npt.ArrayLike, position: float) -> FloatField:
    """Return the color at `position` (0 to 1) along evenly spaced `colors`."""
    table = np.asarray(colors, np.float32)
    stops = np.linspace(0, 1, len(table))
    return np.array([np.interp(position, stops, channel) for channel in table.T], np.float32)


def color_to_planes(color: npt.ArrayLike) -> FloatField:
    """Reshape a color to (3, 1, 1). NumPy is several times faster with channels first."""
    return np.asarray(color, np.float32).reshape(3, 1, 1)


def alpha_blend(
    background: FloatField, foreground: FloatField, alpha: FloatField | float
) -> FloatField:
    """Composite `foreground` over `background` with opacity `alpha`."""
    blended: FloatField = background + (foreground - background) * alpha
    return blended


def image_to_planes(image: ImageArray) -> FloatField:
    """Convert an image to float32 planes of shape (3, height, width)."""
    return np.array(cv2.split(image), np.float32)


def planes_to_image(planes: FloatField) -> ImageArray:
    """Convert (3, height, width) planes to an 8-bit image, rounded and clipped."""
    return np.asarray(
        cv2.merge([cv2.convertScaleAbs(np.maximum(plane, 0)) for plane in planes]), np.uint8
    )


def check_image_size(size: tuple[int, int]) -> None:
    """Raise `ValueError` unless `size` is a (width, height) of at least 16 px each."""
    if len(size) != 2 or not all(
        isinstance(length, int | np.integer) and length >= 16 for length in size
    ):
        raise ValueError(f"size must be (width, height), integers of at least 16, not {size}")


def check_rgb_image(name: str, image: ImageArray) -> None:
    """Raise `ValueError`, naming the parameter `name`, unless `image` is non-empty uint8 RGB."""
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or image.size == 0:
        raise ValueError(
            f"{name} must be uint8, height x width x 3, not {image.dtype} {image.shape}"
        )
