"""Keeping Python identifiers apart from the keys of stored and printed JSON."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, Field


class StoredModel(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A model whose JSON is a released format. `stored_as` pins the key of a renamed field."""

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with `changes`. Unlike `model_copy`, it refuses an unknown name."""
        if unknown_names := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no fields {sorted(unknown_names)}")
        return self.model_copy(update=changes)


def stored_as(key: str) -> Any:
    """Return the `Annotated` metadata of a field whose JSON key is `key`."""
    return Field(validation_alias=key, serialization_alias=key)


def compute_digest(*values: object) -> str:
    """Return the SHA-256 of JSON-compatible `values`, which no renamed identifier can change."""
    return hashlib.sha256(json.dumps(values, default=_serialize_value).encode()).hexdigest()


def _serialize_value(value: object) -> object:
    return value.model_dump(mode="json") if isinstance(value, StoredModel) else str(value)
