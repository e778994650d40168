"""Formats 1 to 4 stored each message as its English sentence. This gives each its code."""

import json
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op

MESSAGE_COLUMNS = {
    "runs": ("message", ["id"]),
    "models": ("reason", ["version"]),
    "batches": ("watch_problem", ["id"]),
    "shots": ("flaw", ["batch_id", "photo_id"]),
    "findings": ("message", ["visit_id", "source_id"]),
}
CODES_BY_SENTENCE = json.loads(Path(__file__).with_suffix(".json").read_bytes())


def convert_stored_messages() -> None:
    """Apply `convert_message` to every value of `MESSAGE_COLUMNS`."""
    connection = op.get_bind()
    for table_name, (column, key_names) in MESSAGE_COLUMNS.items():
        table = sa.table(table_name, sa.column(column, sa.JSON), *map(sa.column, key_names))
        updates = [
            {column: convert_message(message)}
            | {f"key_{name}": value for name, value in zip(key_names, key, strict=True)}
            for message, *key in connection.execute(sa.select(table))
            if message
        ]
        if updates:
            same_key = (table.c[name] == sa.bindparam(f"key_{name}") for name in key_names)
            connection.execute(table.update().where(*same_key), updates)


def convert_message(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a stored sentence to its code. An unknown one becomes the cause of an `error`."""
    if stored["text"] not in CODES_BY_SENTENCE:
        return {"code": "error", "parameters": {"cause": _format_message(stored)}}
    parameters = {
        name: convert_message(value) if isinstance(value, dict) else value
        for name, value in stored["values"].items()
    }
    return {"code": CODES_BY_SENTENCE[stored["text"]], "parameters": parameters}


def _format_message(stored: dict[str, Any]) -> str:
    return stored["text"] % {
        name: _format_message(value) if isinstance(value, dict) else value
        for name, value in stored["values"].items()
    }
