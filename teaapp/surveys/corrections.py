"""The extension agent's corrections to a visit's leaves: diagnoses, grades and grouping."""

from collections.abc import Sequence

from sqlalchemy import Connection

from teaapp.i18n.messages import ConflictError, NotFoundError, check_choice
from teaapp.labelling.service import LabelSubmission, insert_submission
from teaapp.storage.repositories import surveys
from teaapp.storage.repositories.surveys import SurveyPhoto, Visit
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.workspace import Workspace
from teaapp.surveys.service import PHOTO_DELETED, begin_visit_transaction, generate_leaf_id
from teaapp.surveys.summary import read_survey_summary
from teaapp.task_spec import SURVEY_TASK_NAME


def set_diagnosis(
    workspace: Workspace, visit_id: int, source_id: int, submission: LabelSubmission
) -> None:
    """Label every photo of the leaf, which also trains the model."""
    with workspace.begin_write() as connection:
        visit = surveys.get_visit(connection, visit_id)
        # The photos determine which rows to lock, so they are listed before and after locking.
        photo_ids = _list_photo_ids(connection, visit, source_id)
        surveys.begin_visit_change(connection, visit_id, photo_ids)
        if _list_photo_ids(connection, visit, source_id) != photo_ids:  # cropped, merged or split
            raise ConflictError("This leaf was changed meanwhile. Nothing was saved.")
        insert_submission(connection, get_task(connection, SURVEY_TASK_NAME), photo_ids, submission)


def set_grade(workspace: Workspace, visit_id: int, source_id: int, grade: int | None) -> None:
    """Set the leaf's manual grade. None reverts to the measured grade."""
    with begin_visit_transaction(workspace, visit_id) as (connection, visit):
        valid_grades = [str(index + 1) for index in range(len(visit.grade_scale))]
        check_choice([] if grade is None else [str(grade)], valid_grades)
        source_ids = _list_source_ids(connection, visit, source_id)
        surveys.update_survey_photos(connection, visit, source_ids, grade=grade)


def merge_leaves(workspace: Workspace, visit_id: int, source_ids: Sequence[int]) -> None:
    """Merge the leaves whose first photo is in `source_ids` into one leaf."""
    with begin_visit_transaction(workspace, visit_id) as (connection, visit):
        leaves = [
            leaf
            for leaf in read_survey_summary(connection, visit).leaves
            if leaf.photos[0].source_id in source_ids
        ]
        merged_ids = [photo.source_id for leaf in leaves for photo in leaf.photos]
        surveys.update_survey_photos(connection, visit, merged_ids, leaf=generate_leaf_id())


def split_leaf(workspace: Workspace, visit_id: int, source_id: int) -> None:
    """Make each photo of the leaf a separate leaf."""
    with begin_visit_transaction(workspace, visit_id) as (connection, visit):
        for leaf_source_id in _list_source_ids(connection, visit, source_id):
            surveys.update_survey_photos(
                connection, visit, [leaf_source_id], leaf=generate_leaf_id()
            )


def remove_leaf(workspace: Workspace, visit_id: int, source_id: int) -> None:
    """Remove the leaf's photos from the visit. They stay in the task."""
    with begin_visit_transaction(workspace, visit_id) as (connection, visit):
        source_ids = _list_source_ids(connection, visit, source_id)
        surveys.delete_survey_photos(connection, visit, source_ids)


def _list_leaf_photos(connection: Connection, visit: Visit, source_id: int) -> list[SurveyPhoto]:
    task = get_task(connection, SURVEY_TASK_NAME)
    photos = surveys.list_survey_photos(connection, task, visit, same_leaf_as=source_id)
    if all(photo.source_id != source_id for photo in photos):
        raise NotFoundError(PHOTO_DELETED)
    return photos


def _list_photo_ids(connection: Connection, visit: Visit, source_id: int) -> list[int]:
    return [photo.photo_id for photo in _list_leaf_photos(connection, visit, source_id)]


def _list_source_ids(connection: Connection, visit: Visit, source_id: int) -> list[int]:
    return [photo.source_id for photo in _list_leaf_photos(connection, visit, source_id)]
