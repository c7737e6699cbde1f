"""A manifest's conditions as a model file holds them: enough to recognise, but not to read."""

import hashlib


def concealed(value: str) -> str:
    """A hash of a condition's value, whatever its letter case."""
    return hashlib.blake2b(value.casefold().encode("utf-8", "replace"), digest_size=8).hexdigest()
