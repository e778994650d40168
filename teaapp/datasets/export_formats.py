"""The export formats. To add one, list it in `ExportFormatName` and `EXPORT_FORMATS`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from teaapp.datasets import label_studio
from teaapp.datasets.csv_io import format_csv
from teaapp.datasets.imagefolder import METADATA_FILENAME, OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from teaapp.labelling.queues import AnnotatedPhoto
from teaapp.labelling.service import MAX_NOTE_LENGTH

ExportFormatName = Literal["imagefolder", "csv", "folders", "zip", "labelstudio"]
BYTE_ORDER_MARK = "\ufeff"


class ExportedPhoto(NamedTuple):
    """A photo that has been written to `relative_path` in the export."""

    relative_path: str
    photo: AnnotatedPhoto


@dataclass(frozen=True)
class ExportFormat:
    """The layout of an export.

    Attributes:
        build_metadata_files: Takes the photos and the class names; returns texts by filename.
        uses_class_directories: Whether photos go in a directory per class, instead of `images/`.
        supports_disputes: Whether it can hold several labels for one photo.
        is_zip: Whether it is always one ZIP file.
    """

    build_metadata_files: Callable[[Sequence[ExportedPhoto], Sequence[str]], dict[str, str]]
    uses_class_directories: bool = False
    supports_disputes: bool = False
    is_zip: bool = False


def _build_photo_fields(photo: AnnotatedPhoto) -> dict[str, str]:
    return {
        "group": photo.item.group or "",
        "split": photo.item.split or "",
        "original_name": photo.item.name,
        "note": " ".join(note.text for note in photo.notes)[:MAX_NOTE_LENGTH],
    }


def _build_csv_files(photos: Sequence[ExportedPhoto], _classes: Sequence[str]) -> dict[str, str]:
    columns = REQUIRED_COLUMNS + OPTIONAL_COLUMNS
    rows: list[Sequence[str]] = [columns]
    for relative_path, photo in photos:
        cells = _build_photo_fields(photo) | {
            "file_name": relative_path,
            "label": photo.item.label or "",
            "labeller": photo.active_labels[-1].author,
        }
        rows.append([cells[column] for column in columns])
    return {METADATA_FILENAME: format_csv(rows)}


def _build_excel_csv_files(
    photos: Sequence[ExportedPhoto], classes: Sequence[str]
) -> dict[str, str]:
    """Prefix the byte order mark, without which Excel does not detect UTF-8."""
    files = _build_csv_files(photos, classes)
    return {filename: BYTE_ORDER_MARK + text for filename, text in files.items()}


def _build_label_studio_files(
    photos: Sequence[ExportedPhoto], classes: Sequence[str]
) -> dict[str, str]:
    tasks = [
        label_studio.serialize_task(relative_path, _build_photo_fields(photo), photo.active_labels)
        for relative_path, photo in photos
    ]
    return {
        label_studio.TASKS_FILENAME: json.dumps(tasks, ensure_ascii=False, indent=1),
        label_studio.CONFIG_FILENAME: label_studio.build_labelling_config(classes),
    }


EXPORT_FORMATS = {
    "imagefolder": ExportFormat(_build_csv_files),
    "csv": ExportFormat(_build_excel_csv_files),
    "folders": ExportFormat(lambda _photos, _classes: {}, uses_class_directories=True),
    "zip": ExportFormat(_build_csv_files, is_zip=True),
    "labelstudio": ExportFormat(_build_label_studio_files, supports_disputes=True),
}
