"""Disease incidence: the fraction of a random sample's leaves that are diseased."""

from typing import NamedTuple

from teaapp.training.metrics import compute_wilson_interval


class Incidence(NamedTuple):
    """The diseased fraction of the diagnosed leaves, with its 95% interval. All are in [0, 1]."""

    fraction: float
    low: float
    high: float


def estimate_incidence(
    diseased_count: int, diagnosed_count: int, undiagnosed_count: int, ambiguous_count: int = 0
) -> Incidence:
    """Return the incidence, with a Wilson interval that holds for any undiagnosed leaves.

    The lower bound excludes `undiagnosed_count` and `ambiguous_count` from the diseased leaves, and
    the upper bound includes both. `ambiguous_count` is the part of `diagnosed_count` that has this
    disease's family and no class.
    """
    leaf_count = diagnosed_count + undiagnosed_count
    low, _ = compute_wilson_interval(diseased_count, leaf_count)
    max_diseased_count = diseased_count + undiagnosed_count + ambiguous_count
    _, high = compute_wilson_interval(max_diseased_count, leaf_count)
    return Incidence(diseased_count / diagnosed_count, low, high)
