import csv
import json
import zipfile
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from teaapp.datasets.csv_io import format_csv, read_csv
from teaapp.datasets.export_formats import EXPORT_FORMATS, ExportFormatName
from teaapp.labelling.queues import load_annotated_photos
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.workspace import Workspace
from teaapp.tasks.trash import set_photos_trashed
from tests.photos import make_gps_exif, make_noise_photo, write_file

CLASSES = "=1+1,a/b,红边"
TABLE = """file_name,label,group,split,note
x/叶 1.jpg,=1+1,@night,train,"wet, ""very""\"
y/叶 1.jpg,a/b,day,test,
50%.jpg,红边,,,
"""


@pytest.fixture
def imported_task(teaapp, tmp_path):
    for seed, name in enumerate(["x/叶 1.jpg", "y/叶 1.jpg", "50%.jpg"]):
        write_file(tmp_path / "in" / name, make_noise_photo(seed, exif=make_gps_exif()))
    teaapp("task", "add", "t", "--classes", CLASSES)
    teaapp("import", "--task", "t", write_file(tmp_path / "in/metadata.csv", TABLE.encode()))


def load_rows(workspace, task="t"):
    return sorted(
        (
            photo.item.label or photo.item.state,
            photo.item.name,
            photo.item.group,
            photo.item.split,
            [note.text for note in photo.notes],
        )
        for photo in load_annotated_photos(workspace, task, PhotoFilter())
    )


@pytest.mark.parametrize("format_name", ["imagefolder", "csv", "folders", "zip", "labelstudio"])
def test_export_round_trips_and_reimport_adds_nothing(
    teaapp, workspace, imported_task, tmp_path, monkeypatch, format_name
):
    before = load_rows(workspace)
    output_path = tmp_path / ("out.zip" if format_name == "zip" else "out")
    teaapp("export", "--task", "t", output_path, "--format", format_name)
    assert "Imported 0; already there: 3" in teaapp("import", "--task", "t", output_path).stdout
    assert len([path for path in workspace.photo_directory.rglob("*") if path.is_file()]) == 3
    monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "other"))
    teaapp("task", "add", "t", "--classes", CLASSES)
    teaapp("import", "--task", "t", output_path)
    if format_name == "folders":  # which cannot store groups or notes
        assert [(row[0], row[3] == "test") for row in load_rows(Workspace())] == [
            (row[0], row[3] == "test") for row in before
        ]
    else:
        assert load_rows(Workspace()) == before


@pytest.mark.parametrize("options", [[], ["--keep-gps"]])
def test_export_strips_gps_by_default_and_escapes_formulas(
    teaapp, imported_task, tmp_path, options
):
    teaapp("export", "--task", "t", tmp_path / "out", *options)
    with (tmp_path / "out/metadata.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["'=1+1", "a/b", "红边"]
    for row in rows:
        gps_tags = (
            Image.open(tmp_path / "out" / row["file_name"]).getexif().get_ifd(ExifTags.IFD.GPSInfo)
        )
        assert bool(gps_tags) == bool(options)
    assert "in use" in teaapp("export", "--task", "t", tmp_path / "out", status=1).stderr


def test_export_format_choices_match_the_registry():
    assert get_args(ExportFormatName) == tuple(EXPORT_FORMATS)


@given(st.text("=+-@'1.a,\";", min_size=1))
def test_csv_cells_round_trip(tmp_path_factory, cell):
    path = write_file(
        tmp_path_factory.mktemp("t") / "t.csv", format_csv([["x", "y"], [cell, "1"]]).encode()
    )
    assert read_csv(path, ("x", "y"), ())[0][1]["x"] == cell


def make_annotation(choices, completed_by=1, **fields):
    result = [{"type": "choices", "from_name": "mine", "value": {"choices": choices}}]
    return {"result": result, "completed_by": completed_by} | fields


def test_label_studio_export_is_imported(teaapp, workspace, tmp_path):
    tasks = [
        (
            "/data/upload/3/0a1b2c3d-a.jpg",
            [make_annotation(["Stage 2"]), make_annotation(["3"], 2)],
        ),
        (
            "/data/local-files/?d=tea/sub/%E5%8F%B6.jpg",
            [make_annotation(["4"], {"email": "m@tea.example"})],
        ),
        ("/data/upload/3/c.jpg", [make_annotation(["1"], was_cancelled=True)]),
        ("/data/local-files/?d=../outside.jpg", [make_annotation(["1"])]),
    ]
    for seed, name in enumerate(["a.jpg", "sub/叶.jpg", "c.jpg", "叶.jpg", "../outside.jpg"]):
        write_file(tmp_path / "in" / name, make_noise_photo(seed))
    listing = [
        {
            "data": {"image": url},
            "annotations": annotations,
            "predictions": [make_annotation(["6"])],
        }
        for url, annotations in tasks
    ]
    path = write_file(tmp_path / "in" / "project-3.json", json.dumps(listing).encode())
    assert (
        "outside.jpg: Its photo is not beside"
        in teaapp("import", "--task", "stage", path, status=1).stderr
    )
    rows = [row[:2] for row in load_rows(workspace, "stage")]
    assert rows == [("4", "sub/叶.jpg"), ("disputed", "a.jpg"), ("unlabelled", "c.jpg")]
    (dispute,) = teaapp("review", "--task", "stage", "--list", "disputes", "--json").json_lines
    assert dispute["labels"] == {"Label Studio 1": "2", "Label Studio 2": "3"}
    assert "1 photos, 0.0% the same" in teaapp("agreement", "--task", "stage").stdout
    assert "in dispute: 1" in teaapp("export", "--task", "stage", tmp_path / "out").stdout
    json_min_path = write_file(tmp_path / "in" / "min.json", b'[{"image": "a.jpg", "choice": "1"}]')
    assert "JSON-MIN" in teaapp("import", "--task", "stage", json_min_path, status=1).stderr


def test_imagefolder_with_split_directories_is_imported(teaapp, workspace, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_file(tmp_path / "in" / split / "a.jpg", make_noise_photo(seed))
    write_file(tmp_path / "in/train/metadata.csv", b"file_name,label\na.jpg,1")
    write_file(tmp_path / "in/test/metadata.jsonl", b'{"file_name": "a.jpg", "label": 2}\n')
    teaapp("import", "--task", "stage", tmp_path / "in")
    assert [(row[0], row[3]) for row in load_rows(workspace, "stage")] == [
        ("1", "train"),
        ("2", "test"),
    ]


def test_edited_export_is_attributed_to_the_labeller_and_reports_trashed_photos(
    teaapp, workspace, imported_task, tmp_path
):
    annotate_stored_photos(workspace, "t", [3], LabelSubmission("红边", "Mei"))
    teaapp("export", "--task", "t", tmp_path / "out")
    table = tmp_path / "out/metadata.csv"
    write_file(table, table.read_bytes().replace("红边".encode(), b"a/b"))
    set_photos_trashed(workspace, "t", [1], trashed=True)
    stdout = teaapp("import", "--task", "t", table, "--labeller", "Lin").stdout
    assert "until settled: 1" in stdout and "restored under Photos: 1" in stdout


def test_stale_export_does_not_undo_a_later_correction(teaapp, workspace, imported_task, tmp_path):
    annotate_stored_photos(workspace, "t", [1], LabelSubmission("a/b", "Mei"))
    teaapp("export", "--task", "t", tmp_path / "out")
    annotate_stored_photos(workspace, "t", [1], LabelSubmission("红边", "Mei"))
    teaapp("import", "--task", "t", tmp_path / "out")
    assert [row[0] for row in load_rows(workspace)] == ["a/b", "红边", "红边"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"night/1/a.jpg": make_noise_photo(0), "__MACOSX/night/1/._a.jpg": b"x"}, "Imported 1"),
        ({"1/a.jpg": make_noise_photo(0)}, "Imported 1"),
        (
            {"w/a.jpg": make_noise_photo(0), "w/mine.csv": b"File Name;Label\r\na.jpg;Stage 1"},
            "Imported 1",
        ),
        ({"../../../../escaped.jpg": make_noise_photo(0)}, "reaches outside"),
        ({"1/a.jpg": bytes(3000)}, "too large to unpack"),
    ],
)
def test_zip_is_imported_or_rejected_with_its_cause(
    teaapp, tmp_path, monkeypatch, entries, expected
):
    monkeypatch.setattr("teaapp.datasets.zip_io.RATIO_EXEMPT_BYTES", 0)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    result = teaapp(
        "import", "--task", "stage", tmp_path / "a.zip", status=int("Imported" not in expected)
    )
    assert expected in result.stdout + result.stderr and not list(tmp_path.rglob("escaped.jpg"))


def test_label_studio_task_does_not_match_a_same_named_photo_elsewhere(teaapp, workspace, tmp_path):
    write_file(tmp_path / "in" / "b" / "IMG_1.jpg", make_noise_photo(0))
    listing = [
        {
            "data": {"image": f"/data/local-files/?d={name}"},
            "annotations": [make_annotation([label])],
        }
        for name, label in (("a/IMG_1.jpg", "1"), ("b/IMG_1.jpg", "2"))
    ]
    path = write_file(tmp_path / "in" / "tasks.json", json.dumps(listing).encode())
    assert (
        "a/IMG_1.jpg: Its photo is not"
        in teaapp("import", "--task", "stage", path, status=1).stderr
    )
    assert [row[0] for row in load_rows(workspace, "stage")] == ["2"]


@pytest.mark.parametrize("splits", [("test", "train"), ("train", "test")])
def test_photo_in_both_train_and_test_is_held_out(teaapp, workspace, tmp_path, splits):
    for name in "ab":
        write_file(tmp_path / "in" / f"{name}.jpg", make_noise_photo(0))
    table = "file_name,label,split\na.jpg,1,{}\nb.jpg,1,{}".format(*splits)
    teaapp("import", "--task", "stage", write_file(tmp_path / "in" / "a.csv", table.encode()))
    assert [row[3] for row in load_rows(workspace, "stage")] == ["test"]


def test_export_rejects_classes_with_the_same_directory_name(teaapp, tmp_path):
    write_file(tmp_path / "in" / "a.jpg", make_noise_photo(0))
    teaapp("task", "add", "t", "--classes", "<5%,>5%")
    teaapp(
        "import",
        "--task",
        "t",
        write_file(tmp_path / "in" / "a.csv", b"file_name,label\na.jpg,<5%"),
    )
    export = ("export", "--task", "t", tmp_path / "out", "--format", "folders")
    assert "share a folder" in teaapp(*export, status=1).stderr
