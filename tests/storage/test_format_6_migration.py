"""The migration from format 5 to format 6, which adds two classes to the disease task."""

import pytest

from teaapp.labelling.service import LabelSubmission, label_photo_file
from teaapp.settings import Settings
from teaapp.storage.database import (
    begin_write_transaction,
    create_postgres_engine,
    create_sqlite_engine,
    migrate_schema,
)
from teaapp.storage.repositories import tasks
from teaapp.surveys.disease_info import DISEASE_INFO, find_disease_info
from teaapp.tasks.service import load_task, load_task_overview
from tests.photos import make_jpeg, write_file
from tests.stand_in_model import FORMAT_5_DISEASE_CLASSES, activate_stand_in_model

pytestmark = pytest.mark.all_databases

LABELLED_PHOTO_ROWS = """
INSERT INTO photos (id, sha256, fingerprint, added_at) VALUES (99, 'a', '', '2027-01-01');
INSERT INTO examples (task_id, photo_id, state, class_id) VALUES ({task}, 99, 'labelled', {label})
"""


@pytest.fixture
def migrate_task(workspace):
    """A function that edits the disease task of a format 5 database, and returns it migrated."""

    def edit_and_migrate(*edits):
        workspace.create_directory()
        url = Settings().database_url
        engine = (
            create_postgres_engine(url) if url else create_sqlite_engine(workspace.database_path)
        )
        migrate_schema(engine, target_version=5)
        with begin_write_transaction(engine) as connection:
            for edit in edits:
                edit(connection, tasks.get_task(connection, "disease"))
        migrate_schema(engine)
        engine.dispose()
        return load_task(workspace, "disease")

    return edit_and_migrate


def add_class(name):
    return lambda connection, task: tasks.insert_classes(connection, task, [name])


def rename_class(name, new_name):
    return lambda connection, task: tasks.update_class_name(connection, task, name, new_name)


def retire_class(name):
    return lambda connection, task: tasks.update_class(connection, task, name, retired=True)


def merge_class(name, target):
    return lambda connection, task: tasks.update_class(
        connection, task, name, merged_into=task.class_ids[target]
    )


def add_labelled_photo(label):
    def insert_rows(connection, task):
        rows = LABELLED_PHOTO_ROWS.format(task=task.id, label=task.class_ids[label])
        for statement in rows.split(";"):
            connection.exec_driver_sql(statement)

    return insert_rows


def test_new_classes_follow_the_existing_ones(migrate_task):
    task = migrate_task(add_class("blister"))
    assert task.classes == (*FORMAT_5_DISEASE_CLASSES, "blister", "green_mirid_bug", "red_spider")


@pytest.mark.parametrize(
    "name", ["red_spider", "Red Spider", "RED-SPIDER", "redspider", "Red spider mite", "红蜘蛛"]
)
def test_a_users_class_keeps_its_name_and_labels_and_is_predicted(
    teaapp, workspace, migrate_task, tmp_path, name
):
    task = migrate_task(add_class(name), add_labelled_photo(name))
    assert task.classes == (*FORMAT_5_DISEASE_CLASSES, name, "green_mirid_bug")
    assert load_task_overview(workspace, "disease").class_counts[name] == 1
    assert find_disease_info(task, name) is DISEASE_INFO["red_spider"]
    activate_stand_in_model(workspace, {"red_spider": 0.95})
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    (line,) = teaapp("predict", "--task", "disease", path, "--json").json_lines
    assert (line["label"], line["family"]) == (name, "mite")


@pytest.mark.parametrize("name", ["red_spider", "Red Spider"])
@pytest.mark.parametrize(
    ("build_edits", "expected_class", "expected_family"),
    [
        (lambda name: [add_class(name), retire_class(name)], None, "mite"),
        (lambda name: [add_class(name), rename_class(name, "mites")], "mites", "mite"),
        (lambda name: [add_class("mites"), rename_class("mites", name)], None, "mite"),
        (lambda name: [rename_class("red_leaf_spot", name)], None, None),
        (lambda name: [add_class(name), merge_class(name, "helopeltis")], "helopeltis", None),
        (lambda name: [add_class(name), add_class("x"), merge_class("x", name)], None, "mite"),
    ],
    ids=["retired", "renamed", "rename target", "shipped renamed", "merged", "merge target"],
)
def test_a_users_edits_are_kept(migrate_task, name, build_edits, expected_class, expected_family):
    """An `expected_class` of None stands for `name`."""
    before = []
    task = migrate_task(*build_edits(name), lambda _connection, task: before.append(task))
    assert task.classes == (*before[0].classes, "green_mirid_bug")
    assert task.retired_classes == before[0].retired_classes
    assert task.class_aliases.items() >= before[0].class_aliases.items()
    assert task.resolve_class_name("red_spider") == (expected_class or name)
    assert task.families.get_family(expected_class or name) == expected_family


def test_of_two_matching_classes_the_one_spelled_like_the_shipped_name_is_chosen(migrate_task):
    task = migrate_task(add_class("绿盲蝽"), add_class("Green Mirid Bug"))
    assert task.resolve_class_name("green_mirid_bug") == "Green Mirid Bug"


def test_a_stored_model_of_nine_classes_answers_and_is_followed_by_one_with_a_new_class(
    teaapp, workspace, migrate_task, tmp_path
):
    migrate_task()
    version = activate_stand_in_model(workspace, {"white_spot": 0.95}, FORMAT_5_DISEASE_CLASSES)
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    (line,) = teaapp("predict", "--task", "disease", path, "--json").json_lines
    assert (line["model"], line["label"], line["family"]) == (version, "white_spot", "fungal")
    assert tuple(line["probabilities"]) == FORMAT_5_DISEASE_CLASSES
    label_photo_file(workspace, "disease", path, "leaf.jpg", LabelSubmission("red_spider"))
    teaapp("train", "--task", "disease", "--wait")
    (line,) = teaapp("predict", "--task", "disease", path, "--json").json_lines
    assert line["model"] != version and "red_spider" in line["probabilities"]
