"""Type aliases for the arrays that pass between layers."""

from typing import Any

import numpy.typing as npt

# OpenCV's stubs return arrays of any number type, so these name a meaning and not a dtype.
type ImageArray = npt.NDArray[Any]  # uint8, height × width × RGB
type MaskArray = npt.NDArray[Any]  # bool, height × width
type FloatArray = npt.NDArray[Any]
type IndexArray = npt.NDArray[Any]


FEATURE_STORAGE_DTYPE = "<f2"  # little-endian float16
