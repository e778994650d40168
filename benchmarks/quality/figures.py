"""Formatting metrics with their 95% confidence intervals."""

from collections.abc import Iterable

import numpy as np

from teaapp.training.metrics import compute_wilson_interval

Row = tuple[str, str]


def format_proportion(outcomes: Iterable[object]) -> str:
    """Format the fraction of truthy `outcomes`, with its Wilson interval."""
    successes = [bool(outcome) for outcome in outcomes]
    if not successes:
        return "none"
    low, high = compute_wilson_interval(sum(successes), len(successes))
    return f"{np.mean(successes):.1%} of {len(successes)} ({100 * low:.1f} to {100 * high:.1f})"


def format_mean(values: Iterable[float], digits: int) -> str:
    """Format the mean of `values` to `digits` decimals, with its normal interval."""
    samples = np.array(list(values))
    margin = 1.96 * samples.std(ddof=1) / len(samples) ** 0.5
    return f"{samples.mean():.{digits}f} (±{margin:.{digits}f})"
