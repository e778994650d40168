"""Reading and writing Label Studio's JSON format."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote
from xml.sax.saxutils import quoteattr

from pydantic import BaseModel, FailFast, TypeAdapter, ValidationError

from teaapp.datasets.csv_io import build_row_limit_error, enforce_row_limit, read_table_text
from teaapp.datasets.directories import (
    EXTERNAL_LINK_MESSAGE,
    build_containment_check,
    list_photo_paths,
)
from teaapp.datasets.entries import SPLIT_ALIASES, DatasetEntry
from teaapp.i18n.messages import Message, UserError
from teaapp.storage.consensus import LabelEvent

TASKS_FILENAME = "label-studio.json"
CONFIG_FILENAME = "label-studio.xml"
LOCAL_FILES_URL_PREFIX = "/data/local-files/?d="
MAX_JSON_CONTAINERS = 3_000_000
MAX_SUFFIX_DEPTH = 6  # parts of a path that are compared
PathSuffix = tuple[str, ...]
_UPLOAD_PREFIX_PATTERN = "^[0-9a-f]{8}-"  # Label Studio puts this before an uploaded file's name


class _Result(BaseModel):
    type: str = ""
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    completed_by: int | str | dict[str, Any] | None = None
    labeller: str | None = None  # written by teaapp's export only

    @property
    def name(self) -> str:
        user = self.completed_by
        if isinstance(user, dict):
            user = user.get("email") or user.get("id")
        return self.labeller or (f"Label Studio {user}" if isinstance(user, int) else user or "")

    def get_values(self, result_type: str, key: str) -> list[str]:
        values: list[str] = []
        for result in self.result:
            if result.type == result_type:
                value = result.value.get(key, [])
                values.extend(map(str, value if isinstance(value, list) else [value]))
        return values


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def read_tasks(path: Path) -> Iterator[DatasetEntry | Message]:
    """Yield an entry per annotation, or a problem. Photos must be under the file's directory.

    URLs are only matched against local paths, and are never fetched.
    """
    tasks = _parse_tasks(path)
    files: dict[PathSuffix, list[Path]] = defaultdict(list)
    for file in list_photo_paths(path.parent):
        for depth in range(1, min(MAX_SUFFIX_DEPTH, len(file.parts)) + 1):
            files[file.parts[-depth:]].append(file)
    task_fields = [
        {key: str(value) for key, value in task.data.items() if value is not None}
        for task in enforce_row_limit(path, tasks)
    ]
    urls = [
        fields.get("image") or next(iter(fields.values()), f"#{position}")
        for position, fields in enumerate(task_fields, 1)
    ]
    files_by_url = _match_urls(set(urls), files)
    is_contained = build_containment_check(path)
    for task, fields, url in zip(tasks, task_fields, urls, strict=True):
        matches = files_by_url[url]
        if len(matches) != 1:
            missing = Message("Its photo is not beside the file. Copy the photos there.")
            ambiguous = Message("Several photos have its name.")
            yield (ambiguous if matches else missing).with_file_name(url[:200])
            continue
        (file,) = matches
        name = file.relative_to(path.parent).as_posix()
        if not is_contained(file):
            yield EXTERNAL_LINK_MESSAGE.with_file_name(name)
            continue
        upload_name = re.sub(_UPLOAD_PREFIX_PATTERN, "", file.name) if "/upload/" in url else ""
        entry = DatasetEntry(
            file,
            name,
            "",
            fields.get("group") or None,
            SPLIT_ALIASES.get(fields.get("split", "").lower()),
            note=fields.get("note", ""),
            original_name=fields.get("original_name") or upload_name,
        )
        yield from _apply_annotations(entry, task.annotations)


def _parse_tasks(path: Path) -> list[_Task]:
    text = read_table_text(path)
    # Each parsed container takes hundreds of bytes. A typical task has about ten.
    if text.count("{") + text.count("[") > MAX_JSON_CONTAINERS:
        raise build_row_limit_error(path)
    try:
        tasks: list[_Task] = TypeAdapter(Annotated[list[_Task], FailFast()]).validate_json(text)
    except ValidationError as error:
        raise UserError(
            "%(file)s is not a list of Label Studio tasks. Export it as JSON, not as JSON-MIN.",
            file=path.name,
        ) from error
    return tasks


def _apply_annotations(
    entry: DatasetEntry, annotations: Sequence[_Annotation]
) -> Iterator[DatasetEntry | Message]:
    """Yield `entry` with each labeller's last label, or only with the ground truth if any."""
    latest = {
        annotation.name: annotation
        for annotation in annotations
        if not annotation.was_cancelled and annotation.get_values("choices", "choices")
    }
    if not latest:
        yield entry
    ground_truth = [annotation for annotation in latest.values() if annotation.ground_truth]
    for annotation in ground_truth or list(latest.values()):
        label, *other_labels = annotation.get_values("choices", "choices")
        if other_labels:
            message = Message("It has several choices, and a photo takes one.")
            yield message.with_file_name(entry.name)
            continue
        yield replace(
            entry,
            label=label,
            labeller=annotation.name,
            resolves_dispute=annotation.ground_truth,
            note=" ".join([entry.note, *annotation.get_values("textarea", "text")]).strip(),
        )


def _match_urls(urls: set[str], files: dict[PathSuffix, list[Path]]) -> dict[str, list[Path]]:
    """Return the files that each URL matches.

    Cameras reuse filenames, so a file that several URLs match goes to the longest match, and to
    none on a tie.
    """
    matches = {url: _find_files(url, files) for url in urls}
    claims: dict[Path, set[tuple[int, PathSuffix]]] = defaultdict(set)
    for paths, depth, parts in matches.values():
        if len(paths) == 1:
            claims[paths[0]].add((depth, parts))
    winning_depths = {}
    for file, file_claims in claims.items():
        depths = [depth for depth, _ in file_claims]
        if depths.count(max(depths)) == 1:
            winning_depths[file] = max(depths)
    return {
        url: [] if len(paths) == 1 and winning_depths.get(paths[0]) != depth else paths
        for url, (paths, depth, _) in matches.items()
    }


def _find_files(
    url: str, files: dict[PathSuffix, list[Path]]
) -> tuple[list[Path], int, PathSuffix]:
    """Return the files sharing the longest path suffix with `url`, its depth, and `url`'s parts."""
    path = url.partition("?d=")[2] or url.partition("?")[0]
    for spelling in (unquote(path), path):
        *directories, name = parts = tuple(re.split(r"[/\\]", spelling)[-MAX_SUFFIX_DEPTH:])
        for candidate in (parts, (*directories, re.sub(_UPLOAD_PREFIX_PATTERN, "", name))):
            for depth in range(len(candidate), 0, -1):
                if paths := files.get(candidate[-depth:]):
                    return paths, depth, parts
    return [], 0, ()


def serialize_task(
    path: str, fields: dict[str, str], events: Sequence[LabelEvent]
) -> dict[str, Any]:
    """Return the Label Studio task for the photo at `path`, with an annotation per label."""
    choice = {"from_name": "label", "to_name": "image", "type": "choices"}
    annotations = [
        {
            "result": [choice | {"value": {"choices": [event.label]}}],
            "labeller": event.author,
            "ground_truth": event.source == "review",
        }
        for event in events
        if event.label
    ]
    return {
        "data": {"image": LOCAL_FILES_URL_PREFIX + quote(path)} | fields,
        "annotations": annotations,
    }


def build_labelling_config(classes: Sequence[str]) -> str:
    """Return the XML labelling interface that the exported tasks require."""
    choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in classes)
    return (
        '<View>\n  <Image name="image" value="$image"/>\n'
        f'  <Choices name="label" toName="image">\n{choices}  </Choices>\n</View>\n'
    )
