"""Importing and exporting labelled photos."""
