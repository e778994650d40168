"""Decoding, masks, measurements and overlays: pure functions on arrays."""
