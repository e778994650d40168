"""Atomic writes, output files and temporary directories."""
