"""Accuracy benchmarks of the shipped disease model and of the masks."""
