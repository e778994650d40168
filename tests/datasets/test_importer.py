import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n.messages import UserError
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.labelling.service import LabelSubmission, label_photo_file, load_label_history
from teaapp.storage.repositories.photos import compute_sha256, get_photo_path
from teaapp.storage.schema import photo_names
from teaapp.tasks.names import normalize_spelling
from tests.photos import make_jpeg, write_file

TABLES = {
    "clean": "file_name,label,group\na.jpg,1,x\nsub/叶 b.jpg,6,y\n",
    "excel": "\ufefffile_name;label;group\r\na.jpg;1;x\r\nsub\\叶 b.jpg;6;y\r\n;;\r\n",
    "typed": "Batch 7\n\nGroup\tFile Name\tLabel\nx\t a.jpg \t01\n\ny\t./sub/叶 b.jpg\tStage 6",
    "pandas": ',file_name,label,group\n0,"a.jpg",1.0,x\n1,"sub/叶 b.jpg",6.0,y\n',
}


@pytest.fixture
def dataset_directory(tmp_path):
    write_file(tmp_path / "in" / "a.jpg", make_jpeg(1))
    write_file(tmp_path / "in" / "sub" / "叶 b.jpg", make_jpeg(2))
    return tmp_path / "in"


def import_dataset(workspace, dataset_directory, table=None, task="stage", **options):
    if table is not None:
        write_file(dataset_directory / "metadata.csv", table.encode())
    return import_photos(
        workspace, task, dataset_directory, ImportOptions(**{"importer": "importer"} | options)
    )


def load_labels_and_groups(workspace, task="stage"):
    return [
        (entry.label, entry.group)
        for entry in TrainingSnapshot.load(workspace, task).labelled_examples
    ]


@pytest.mark.parametrize("dialect", TABLES)
def test_csv_dialects_give_the_same_labels(workspace, dataset_directory, dialect):
    assert import_dataset(workspace, dataset_directory, TABLES[dialect]).problems == []
    assert load_labels_and_groups(workspace) == [("1", "x"), ("6", "y")]


def test_duplicate_files_are_stored_once_unmodified_with_all_names(workspace, dataset_directory):
    write_file(dataset_directory / "copy.jpg", make_jpeg(1))
    import_dataset(workspace, dataset_directory, "file_name,label\na.jpg,1\ncopy.jpg,1\n")
    assert get_photo_path(workspace, compute_sha256(make_jpeg(1))).read_bytes() == make_jpeg(1)
    with workspace.begin_read() as connection:
        assert sorted(connection.execute(photo_names.select())) == [(1, "a.jpg"), (1, "copy.jpg")]


def test_reimport_does_not_undo_a_correction(workspace, dataset_directory):
    import_dataset(workspace, dataset_directory, TABLES["clean"])
    label_photo_file(
        workspace, "stage", dataset_directory / "a.jpg", "a.jpg", LabelSubmission("2", "master")
    )
    report = import_dataset(workspace, dataset_directory)
    assert (report.labelled_count, report.unchanged_count) == (0, 2)
    entries = load_label_history(workspace, "stage", dataset_directory / "a.jpg")
    assert [(entry.label, entry.labeller) for entry in entries] == [
        ("1", "importer"),
        ("2", "master"),
    ]
    assert (
        entries[0].created_at < entries[1].created_at
        and load_labels_and_groups(workspace)[0][0] == "2"
    )


def test_test_split_is_excluded_from_training(workspace, dataset_directory):
    report = import_dataset(
        workspace, dataset_directory, "file_name,label,split\na.jpg,1,Test\nsub/叶 b.jpg,6,\n"
    )
    assert len(report.held_out_splits) == 1 and load_labels_and_groups(workspace) == [("6", None)]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("missing.jpg,2", "missing.jpg: The file cannot be opened"),
        ("../outside.jpg,2", "../outside.jpg: The path must"),
        ("C:\\photos\\b.jpg,2", "The path must"),
        ("sub/叶 b.jpg,", "label is empty"),
        ("sub/叶 b.jpg,7", "7: Not a class"),
        ("a.jpg,2", "same photo as a.jpg"),
        (",2", "metadata.csv:3: The row has no file name"),
        ("nul\0.jpg,2", "nul"),
    ],
)
def test_invalid_row_is_reported_and_the_others_are_imported(
    workspace, dataset_directory, row, problem
):
    write_file(dataset_directory.parent / "outside.jpg", make_jpeg(3))
    (message,) = import_dataset(
        workspace, dataset_directory, f"file_name,label\na.jpg,1\n{row}\n"
    ).problems
    assert problem in str(message)
    assert load_labels_and_groups(workspace) == [("1", None)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"image,class\na.jpg,1\n", "file_name, label"),
        (b"file_name,label,Label\na.jpg,1,2\n", "two columns"),
        ("file_name,label\n铁观音.jpg,1\n".encode("gbk"), "CSV UTF-8"),
        (b'file_name,label\n"a.jpg,1\nb.jpg,2\n', "not a readable CSV"),
        (b"file_name,label\na.jpg,light, even\n", "line 2 has too many cells"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_cause(dataset_directory, table, cause):
    with pytest.raises(UserError, match=cause):
        list_labelled_entries(write_file(dataset_directory / "labels.csv", table))


def test_class_directories_match_any_spelling_and_system_files_are_ignored(workspace, tmp_path):
    for seed, name in enumerate(["Gray Blight/a.JPG", "bird's-eye spot/b", "炭疽病/c.jpeg"]):
        write_file(tmp_path / "in" / name, make_jpeg(seed))
    for system_file in (
        ".DS_Store",
        "healthy/Thumbs.db",
        "__MACOSX/healthy/a.jpg",
        "healthy/._a.jpg",
    ):
        write_file(tmp_path / "in" / system_file, b"\0\5\26\7")
    assert import_dataset(workspace, tmp_path / "in", task="disease").problems == []
    labels = [label for label, _ in load_labels_and_groups(workspace, "disease")]
    assert labels == ["gray_blight", "birds_eye_spot", "anthracnose"]


def test_new_classes_are_added_once_in_natural_order(workspace, dataset_directory):
    table = "file_name,label\na.jpg,day 10\nsub/叶 b.jpg,day 9\na.jpg,Day_10\n"
    assert import_dataset(workspace, dataset_directory, table, add_classes=True).task.classes[
        6:
    ] == ("day 9", "day 10")


@given(st.lists(st.text("abcxyz", min_size=1), min_size=1, max_size=3), st.sampled_from(" _-"))
def test_normalization_ignores_case_and_separators(words, separator):
    assert normalize_spelling(f" {separator.join(words).upper()} ") == normalize_spelling(
        "_".join(words)
    )


def test_normalization_preserves_signs_and_decimals():
    assert len(set(map(normalize_spelling, ["A", "A+", "A-", "1", "-1", "1.5", "10", "0"]))) == 8
