"""Seeded, simulated photos of tea shoots at each green-making stage, with ground-truth masks.

A scene depends on the order of the random draws: reordering them changes every seed's output.
"""
