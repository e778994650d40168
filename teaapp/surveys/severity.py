"""Severity grades from the affected fraction, on any scale: tea has no known standard one."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from teaapp.i18n.messages import UserError

# The upper bound of each grade from 1, in % of the leaf. Grade 0 is a healthy leaf.
SEVERITY_SCALES: dict[str, tuple[float, ...]] = {
    "narrow": (5, 10, 25, 50, 100),
    "0-5": (20, 40, 60, 80, 100),
    "horsfall-barratt": (3, 6, 12, 25, 50, 75, 88, 94, 97, 99.9, 100),
}
DEFAULT_SEVERITY_SCALE = "narrow"
MAX_GRADES = 12


def parse_scale(scale_text: str) -> tuple[float, ...]:
    """Parse a scale's name, or its upper bounds in percent. The last, 100, is optional."""
    text = unicodedata.normalize("NFKC", scale_text).strip().lower()
    if text in SEVERITY_SCALES:
        return SEVERITY_SCALES[text]
    parts = [part for part in re.split(r"[\s,;、%]+", text) if part]
    bounds = [float(part) for part in parts if re.fullmatch(r"\d+(\.\d+)?", part)]
    scale = tuple(bounds) if bounds[-1:] == [100] else (*bounds, 100.0)
    is_increasing = all(low < high for low, high in pairwise((0, *scale)))
    if not (parts and len(bounds) == len(parts) and is_increasing and len(scale) <= MAX_GRADES):
        raise UserError(
            "Give up to 12 rising bounds in percent of the leaf, such as 5, 10, 25, 50."
        )
    return scale


def compute_grade(affected_fraction: float, scale: Sequence[float]) -> int:
    """Return a diseased leaf's grade, which is at least 1. A grade includes its upper bound."""
    return 1 + bisect_left(scale, round(100 * min(affected_fraction, 1), 6))


def get_band_midpoint(grade: int, scale: Sequence[float]) -> float:
    """Return the midpoint of the band of `grade`, which is at least 1, as a fraction in [0, 1]."""
    bounds = (0, *scale)
    return (bounds[grade - 1] + bounds[grade]) / 200


def format_scale(scale: Sequence[float]) -> str:
    """Format the upper bounds as `parse_scale` accepts them."""
    return ", ".join(f"{bound:g}" for bound in scale)


def compute_disease_index(grades: Sequence[int], scale: Sequence[float]) -> float | None:
    """Return McKinney's index, from 0 to 100, or None without grades."""
    return 100 * sum(grades) / (len(grades) * len(scale)) if grades else None
