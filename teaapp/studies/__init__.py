"""The two papers' comparisons, on any labelled dataset."""
