"""Exporting a task's labelled photos, in one of the formats of `export_formats`."""

import zipfile
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path, PurePosixPath

from teaapp.concurrency import parallel_map
from teaapp.datasets.export_formats import EXPORT_FORMATS, ExportedPhoto, ExportFormat
from teaapp.files.atomic import open_atomic
from teaapp.files.output import check_path_unused
from teaapp.i18n.messages import Message, UserError, check_choice
from teaapp.labelling.queues import AnnotatedPhoto, load_annotated_photos
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import compute_sha256, insert_photo_copies, read_photo_bytes
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import sanitize_filename
from teaapp.tasks.service import load_task
from teaapp.vision.exif import detect_suffixes, strip_gps_metadata

COPIES_PER_TRANSACTION = 200
MAX_STEM_LENGTH = 60  # characters, so that a name fits 255 bytes


@dataclass
class ExportReport:
    """The counts and problems of an export."""

    photo_count: int = 0
    disputed_count: int = 0  # photos omitted because their labels conflict
    problems: list[Message] = field(default_factory=list)

    def build_summary(self) -> list[Message]:
        """Return the lines to show to the user."""
        lines = [Message("Exported %(count)s.", {"count": self.photo_count})]
        if count := self.disputed_count:
            lines.append(
                Message("Left out, since they are in dispute: %(count)s.", {"count": count})
            )
        return lines


def export_photos(
    workspace: Workspace,
    task_name: str,
    output_path: Path,
    format_name: str,
    *,
    keep_location: bool = False,
    as_zip: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ExportReport:
    """Write the labelled photos to `output_path`: a new ZIP file, or a new or empty directory.

    GPS metadata is removed unless `keep_location`. The hash of each modified file is recorded, so
    that importing it again adds no duplicate.
    """
    check_choice([format_name], EXPORT_FORMATS)
    export_format = EXPORT_FORMATS[format_name]
    task = load_task(workspace, task_name)
    classes = task.classes + task.retired_classes
    report = ExportReport()
    photos, disputed_photos = (
        load_annotated_photos(workspace, task_name, PhotoFilter(state=state, order="oldest"))
        for state in ("labelled", "disputed")
    )
    if export_format.supports_disputes:
        photos += disputed_photos
    else:
        report.disputed_count = len(disputed_photos)
    if not photos:
        raise UserError("There are no labelled photos to export.")
    if export_format.uses_class_directories:
        _check_class_directories(classes)
    exported: dict[str, ExportedPhoto] = {}  # by case-folded path
    photo_ids_by_copy_hash: dict[str, int] = {}

    def read_content(photo: AnnotatedPhoto) -> bytes | Message:
        try:
            original = read_photo_bytes(workspace, photo.item.sha256)
            data = original if keep_location else strip_gps_metadata(original)
        except UserError as error:
            return error.message.with_file_name(photo.item.name)
        if data != original:
            photo_ids_by_copy_hash[compute_sha256(data)] = photo.item.photo_id
        return data

    with _open_writer(output_path, as_zip=as_zip or export_format.is_zip) as write:
        contents = parallel_map(read_content, photos)
        for index, (photo, data) in enumerate(zip(photos, contents, strict=True)):
            progress(index / len(photos))
            if isinstance(data, Message):
                report.problems.append(data)
                continue
            path = _build_unique_path(photo, export_format, detect_suffixes(data), exported)
            write(path, data)
            exported[path.casefold()] = ExportedPhoto(path, photo)
        metadata_files = export_format.build_metadata_files(list(exported.values()), classes)
        for filename, text in metadata_files.items():
            write(filename, text.encode())
    for chunk in batched(photo_ids_by_copy_hash.items(), COPIES_PER_TRANSACTION):
        with workspace.begin_write() as connection:
            insert_photo_copies(connection, dict(chunk))
    report.photo_count = len(exported)
    return report


def _check_class_directories(classes: tuple[str, ...]) -> None:
    classes_by_directory: dict[str, str] = {}
    for name in classes:
        if (
            other := classes_by_directory.setdefault(sanitize_filename(name).casefold(), name)
        ) != name:
            raise UserError(
                "%(name)s and %(other)s would share a folder. Choose another format.",
                name=name,
                other=other,
            )


@contextmanager
def _open_writer(output_path: Path, *, as_zip: bool) -> Iterator[Callable[[str, bytes], object]]:
    if as_zip or not output_path.is_dir() or any(output_path.iterdir()):
        check_path_unused(output_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)

    def write(name: str, data: bytes) -> None:
        (output_path / name).parent.mkdir(parents=True, exist_ok=True)
        (output_path / name).write_bytes(data)

    if as_zip:
        with open_atomic(output_path) as file, zipfile.ZipFile(file, "w") as archive:
            yield archive.writestr
    else:
        yield write


def _build_unique_path(
    photo: AnnotatedPhoto,
    export_format: ExportFormat,
    suffixes: list[str],
    used_paths: Container[str],
) -> str:
    """Return a relative path with one of `suffixes`, not in the case-folded `used_paths`."""
    item = photo.item
    directory = "images"
    if export_format.uses_class_directories:
        directory = sanitize_filename(item.label or "")
        if item.split not in (None, "train"):
            directory = f"{item.split}/{directory}"
    name = PurePosixPath(item.name.replace("\\", "/"))
    stem = sanitize_filename(name.stem[:MAX_STEM_LENGTH])
    suffix = name.suffix if name.suffix.lower() in suffixes else suffixes[0]
    while (path := f"{directory}/{stem}{suffix}").casefold() in used_paths:
        stem += f"-{item.photo_id}"
    return path
