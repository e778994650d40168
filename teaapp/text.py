"""Normalization of the names of users, batches and groups."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores case, extra spaces and full-width characters.

    A phone may capitalise a name or append a space, and a Chinese keyboard widens digits.
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
