"""The cache of feature vectors, which lets a head be refitted without running the network."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from sqlalchemy import Connection, select

from teaapp.array_types import FEATURE_STORAGE_DTYPE, FloatArray
from teaapp.storage.database import MAX_VALUES_PER_QUERY, build_insert_or_ignore
from teaapp.storage.schema import features, photos


def list_cached_photo_ids(connection: Connection, key: str) -> set[int]:
    """Return the ids of the photos that have a vector under `key`."""
    return set(connection.scalars(select(features.c.photo_id).filter_by(key=key)))


def get_cached_features(
    connection: Connection, key: str, photo_ids: Sequence[int]
) -> dict[int, FloatArray]:
    """Return the read-only float16 vector of each of `photo_ids` that has one under `key`."""
    query = select(features.c.photo_id, features.c.vector).filter_by(key=key)
    return {
        photo_id: np.frombuffer(vector, FEATURE_STORAGE_DTYPE)
        for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY)
        for photo_id, vector in connection.execute(query.where(features.c.photo_id.in_(chunk)))
    }


def insert_cached_features(
    connection: Connection, key: str, vectors: dict[int, FloatArray]
) -> None:
    """Cache float16 `vectors` by photo id, skipping photos that were deleted meanwhile."""
    existing_ids = connection.scalars(select(photos.c.id).where(photos.c.id.in_(vectors)))
    rows = [
        {"key": key, "photo_id": photo_id, "vector": vectors[photo_id].tobytes()}
        for photo_id in sorted(existing_ids)
    ]
    if rows:
        connection.execute(build_insert_or_ignore(connection, features), rows)


def delete_cached_features(connection: Connection, version: str) -> None:
    """Delete all vectors that the network `version` produced."""
    connection.execute(
        features.delete().where(features.c.key.startswith(f"{version}:", autoescape=True))
    )


def list_cache_keys(connection: Connection) -> set[str]:
    """Return the keys that have at least one vector."""
    return set(connection.scalars(select(features.c.key).distinct()))


def delete_cache_chunk(connection: Connection, key: str) -> bool:
    """Delete few enough rows of `key` that no labeller waits long. Return whether any were left."""
    photo_ids = select(features.c.photo_id).filter_by(key=key).limit(MAX_VALUES_PER_QUERY)
    delete = features.delete().filter_by(key=key).where(features.c.photo_id.in_(photo_ids))
    return connection.execute(delete).rowcount > 0
