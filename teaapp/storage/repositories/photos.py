"""Photos: the original bytes, in a file named by their hash, and a thumbnail of each."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from pathlib import Path

from sqlalchemy import Column, Connection, select

from teaapp.array_types import ImageArray
from teaapp.files.atomic import write_atomic
from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.storage.database import MAX_VALUES_PER_QUERY, build_insert_or_ignore, sanitize_text
from teaapp.storage.schema import photo_copies, photo_names, photos
from teaapp.storage.snapshot import get_photo_relative_path
from teaapp.storage.workspace import Workspace
from teaapp.vision.decoding import decode_photo, resize_long_side
from teaapp.vision.encoding import encode_image
from teaapp.vision.phash import compute_perceptual_hash

THUMBNAIL_SIDE_PIXELS = 224
MAX_PHOTO_NAME_LENGTH = 600  # characters; PostgreSQL cannot index much more


@dataclass(frozen=True)
class PhotoMetadata:
    """The columns of a photo's row that are computed from its file."""

    sha256: str
    taken_at: datetime | None
    phash: bytes


def compute_sha256(data: bytes) -> str:
    """Return the hexadecimal SHA-256 of `data`, which identifies a photo."""
    return hashlib.sha256(data).hexdigest()


def get_photo_path(workspace: Workspace, sha256: str) -> Path:
    """Return the path of a photo's original file."""
    return workspace.directory / get_photo_relative_path(sha256)


def get_thumbnail_path(workspace: Workspace, sha256: str) -> Path:
    """Return the path of a photo's cached thumbnail, which may not exist yet."""
    return workspace.cache_directory / "thumbnails" / sha256[:2] / sha256


def extract_photo_metadata(data: bytes) -> PhotoMetadata:
    """Decode `data` and return its metadata. Raise `UserError` if it is not a photo."""
    decoded = decode_photo(data, long_side_px=128)
    return PhotoMetadata(
        compute_sha256(data), decoded.taken_at, compute_perceptual_hash(decoded.pixels)
    )


def store_photo(workspace: Workspace, data: bytes) -> PhotoMetadata:
    """Write a photo's file. Call it before inserting any row that references the file."""
    metadata = extract_photo_metadata(data)
    path = get_photo_path(workspace, metadata.sha256)
    if not path.exists() or path.read_bytes() != data:  # a second upload repairs a corrupt file
        write_atomic(path, data)
    return metadata


def read_photo_bytes(workspace: Workspace, sha256: str) -> bytes:
    """Return a photo's original bytes. Raise `UserError` if its file is missing or corrupt."""
    with suppress(OSError):
        if compute_sha256(data := get_photo_path(workspace, sha256).read_bytes()) == sha256:
            return data
    raise UserError(
        codes.STORED_PHOTO_DAMAGED,
        path=get_photo_relative_path(sha256),
    )


def load_thumbnail(workspace: Workspace, sha256: str, pixels: ImageArray | None = None) -> bytes:
    """Return a JPEG thumbnail, created on first use from `pixels` or else the stored photo."""
    path = get_thumbnail_path(workspace, sha256)
    if path.exists():
        return path.read_bytes()
    if pixels is None:
        pixels = decode_photo(
            read_photo_bytes(workspace, sha256), long_side_px=THUMBNAIL_SIDE_PIXELS
        ).pixels
    thumbnail = encode_image(resize_long_side(pixels, THUMBNAIL_SIDE_PIXELS), ".jpg", quality=80)
    with suppress(OSError):  # on a full disk, photos must still be shown, to be deleted
        write_atomic(path, thumbnail)
    return thumbnail


def find_photo_id(connection: Connection, sha256: str) -> int | None:
    """Return the id of the photo that has the hash `sha256`, or whose exported copy has."""
    photo_ids = _get_ids_by_hash(connection, photos.c.id, [sha256])
    return (photo_ids or _get_ids_by_hash(connection, photo_copies.c.photo_id, [sha256])).get(
        sha256
    )


def _get_ids_by_hash(
    connection: Connection, column: Column[int], hashes: Sequence[str]
) -> dict[str, int]:
    hash_column = column.table.c.sha256
    return dict(
        connection.execute(select(hash_column, column).where(hash_column.in_(hashes))).all()
    )


def upsert_photo(
    connection: Connection, workspace: Workspace, metadata: PhotoMetadata, name: str
) -> int:
    """Call `upsert_photos` for one photo, and return its id."""
    return upsert_photos(connection, workspace, [(metadata, name)])[0]


def upsert_photos(
    connection: Connection, workspace: Workspace, named_photos: Sequence[tuple[PhotoMetadata, str]]
) -> list[int]:
    """Insert up to `MAX_VALUES_PER_QUERY` stored photos, if new, and return their ids in order.

    Each file name is added to those that the photo already has.
    """
    metadata_by_hash = {metadata.sha256: metadata for metadata, _ in named_photos}
    ids_by_hash = _get_ids_by_hash(connection, photos.c.id, list(metadata_by_hash))
    original_ids = _get_ids_by_hash(
        connection, photo_copies.c.photo_id, list(metadata_by_hash.keys() - ids_by_hash)
    )
    for sha256, photo_id in original_ids.items():
        get_photo_path(workspace, sha256).unlink(missing_ok=True)  # the original is stored
        ids_by_hash[sha256] = photo_id
    if new_hashes := [sha256 for sha256 in metadata_by_hash if sha256 not in ids_by_hash]:
        # Emptying the trash may have deleted a file since `store_photo`.
        if not all(get_photo_path(workspace, sha256).exists() for sha256 in new_hashes):
            raise UserError(codes.UPLOAD_MISSING)
        connection.execute(
            build_insert_or_ignore(connection, photos),
            [_serialize_photo(metadata_by_hash[sha256]) for sha256 in new_hashes],
        )
        ids_by_hash |= _get_ids_by_hash(connection, photos.c.id, new_hashes)
    names = {
        (ids_by_hash[metadata.sha256], sanitize_text(name)[-MAX_PHOTO_NAME_LENGTH:])
        for metadata, name in named_photos
    }
    if rows := [{"photo_id": photo_id, "name": name} for photo_id, name in sorted(names)]:
        connection.execute(build_insert_or_ignore(connection, photo_names), rows)
    return [ids_by_hash[metadata.sha256] for metadata, _ in named_photos]


def _serialize_photo(metadata: PhotoMetadata) -> dict[str, object]:
    return {"sha256": metadata.sha256, "taken_at": metadata.taken_at, "fingerprint": metadata.phash}


def insert_photo_copies(connection: Connection, copies: dict[str, int]) -> None:
    """Record `copies`, which maps the hashes of exported copies to their originals' ids."""
    for sha256, photo_id in copies.items():
        photo_query = select(photos.c.id).filter_by(id=photo_id)
        if find_photo_id(connection, sha256) is None and connection.scalar(photo_query):
            insert = build_insert_or_ignore(connection, photo_copies)
            connection.execute(insert.values(sha256=sha256, photo_id=photo_id))


def get_photo_names(connection: Connection, photo_ids: Sequence[int]) -> dict[int, str]:
    """Return each photo's longest, and so most informative, file name by photo id."""
    names_by_photo: dict[int, list[str]] = defaultdict(list)
    for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
        query = select(photo_names).where(photo_names.c.photo_id.in_(chunk))
        for photo_id, name in connection.execute(query):
            names_by_photo[photo_id].append(name)
    return {photo_id: max(sorted(names), key=len) for photo_id, names in names_by_photo.items()}
