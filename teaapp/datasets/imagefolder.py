"""Listing a dataset's photos and labels, from class directories or a metadata table."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from teaapp.datasets import label_studio
from teaapp.datasets.csv_io import enforce_row_limit, read_csv, read_table_text
from teaapp.datasets.directories import (
    EXTERNAL_LINK_MESSAGE,
    build_containment_check,
    is_safe_relative_path,
    list_photo_paths,
)
from teaapp.datasets.entries import SPLIT_ALIASES, DatasetEntry
from teaapp.i18n.messages import Message, UserError
from teaapp.vision.decoding import is_photo_file

METADATA_FILENAME = "metadata.csv"
REQUIRED_COLUMNS = ("file_name", "label")
OPTIONAL_COLUMNS = ("group", "split", "original_name", "labeller", "note")
_TABLE_FILENAMES = (METADATA_FILENAME, "metadata.jsonl", label_studio.TASKS_FILENAME)


def list_labelled_entries(path: Path) -> tuple[list[DatasetEntry], list[Message]]:
    """Read class directories, a Hugging Face imagefolder, a CSV file or Label Studio's JSON.

    Returns the valid entries, and a message for each invalid one.
    """
    if path.is_dir():
        results = list(_read_directory(path))
    elif _require_existing(path) and is_photo_file(path):
        raise UserError("One photo has no label. Give a folder of class folders, or a CSV file.")
    else:
        results = list(_read_table(path))
    return _partition_results(path, results)


def list_unlabelled_entries(path: Path) -> tuple[list[DatasetEntry], list[Message]]:
    """List the photo at `path`, or all photos under it, without labels."""
    if _require_existing(path).is_dir():
        results = [
            DatasetEntry(photo_path, photo_path.relative_to(path).as_posix(), "")
            for photo_path in list_photo_paths(path)
        ]
        return _partition_results(path, results)
    return [DatasetEntry(path, path.name, "")], []


def _require_existing(path: Path) -> Path:
    if not path.exists():
        raise UserError("%(path)s does not exist.", path=str(path))
    return path


def _partition_results(
    path: Path, results: Sequence[DatasetEntry | Message]
) -> tuple[list[DatasetEntry], list[Message]]:
    if not results:
        raise UserError("There are no photos in %(path)s.", path=path.name or str(path))
    return (
        [entry for entry in results if isinstance(entry, DatasetEntry)],
        [entry for entry in results if isinstance(entry, Message)],
    )


def _find_table(directory: Path) -> Path | None:
    files = {file.name.lower(): file for file in directory.iterdir()}
    return next((files[name] for name in _TABLE_FILENAMES if name in files), None)


def _read_directory(directory: Path) -> Iterator[DatasetEntry | Message]:
    if table_path := _find_table(directory):
        yield from _read_table(table_path)
        return
    splits_with_table = set()
    for subdirectory in sorted(directory.iterdir()):
        if (
            (split := SPLIT_ALIASES.get(subdirectory.name.lower()))
            and subdirectory.is_dir()
            and (table_path := _find_table(subdirectory))
        ):
            splits_with_table.add(subdirectory.name)
            yield from _read_table(table_path, split)
    for path in list_photo_paths(directory):
        parts = path.relative_to(directory).parts
        directories = parts[:-1]
        name = "/".join(parts)
        split = SPLIT_ALIASES.get(directories[0].lower()) if len(directories) > 1 else None
        if not directories:
            yield Message(
                "It has no label. Give the folder that holds a folder for each class, or add it "
                "as unlabelled."
            ).with_file_name(name)
        elif directories[0] not in splits_with_table:
            yield DatasetEntry(path, name, directories[1 if split else 0], split=split)


def _read_table(table_path: Path, default_split: str = "") -> Iterator[DatasetEntry | Message]:
    if table_path.suffix.lower() == ".json":
        yield from label_studio.read_tasks(table_path)
        return
    is_json_lines = table_path.suffix.lower() == ".jsonl"
    rows = (
        enforce_row_limit(table_path, _read_json_lines(table_path))
        if is_json_lines
        else read_csv(table_path, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
    )
    is_contained = build_containment_check(table_path)
    for line, row in rows:
        name = row["file_name"].replace("\\", "/")
        split = row["split"].lower() or default_split
        if not name:
            yield Message("The row has no file name.").with_file_name(f"{table_path.name}:{line}")
        elif not is_safe_relative_path(name):
            yield Message(
                "The path must be relative, and stay inside the table's folder."
            ).with_file_name(name)
        elif not is_contained(table_path.parent / name):
            yield EXTERNAL_LINK_MESSAGE.with_file_name(name)
        elif not row["label"]:
            yield Message("Its label is empty.").with_file_name(name)
        elif split and split not in SPLIT_ALIASES:
            text = Message("Its split is %(name)s: use train, validation or test.", {"name": split})
            yield text.with_file_name(name)
        else:
            yield DatasetEntry(
                table_path.parent / name,
                name,
                row["label"],
                row["group"] or None,
                SPLIT_ALIASES.get(split),
                labeller=row["labeller"],
                note=row["note"],
                original_name=row["original_name"],
            )


def _read_json_lines(table_path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for line, text in enumerate(io.StringIO(read_table_text(table_path)), 1):
        try:
            row = json.loads(text) if text.strip() else None
            cells = row and {name: row.get(name) for name in REQUIRED_COLUMNS + OPTIONAL_COLUMNS}
        except (ValueError, AttributeError, RecursionError) as error:
            raise UserError(
                "Line %(line)s of %(file)s is not a JSON object.", line=line, file=table_path.name
            ) from error
        if cells:
            yield (
                line,
                {
                    column: "" if value is None else str(value).strip()
                    for column, value in cells.items()
                },
            )
