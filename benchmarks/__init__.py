"""Timings of the product beside a baseline, in one run. See docs/performance.md."""
