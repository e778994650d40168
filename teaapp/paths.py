"""Locations of the shipped files."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# A wheel carries the files inside the package; a checkout and a Space keep them beside it.
WHEEL_DATA_NAME = "bundled"
_WHEEL_DATA_DIRECTORY = PACKAGE_DIRECTORY / WHEEL_DATA_NAME
PROJECT_DIRECTORY = (
    _WHEEL_DATA_DIRECTORY if _WHEEL_DATA_DIRECTORY.is_dir() else PACKAGE_DIRECTORY.parent
)

SHIPPED_MODEL_DIRECTORY = PROJECT_DIRECTORY / "models"
ASSET_DIRECTORY = PROJECT_DIRECTORY / "assets"
