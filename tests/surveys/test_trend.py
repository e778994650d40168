from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from sqlalchemy import event

from benchmarks.survey_history import create_visits, render_survey_page
from teaapp.labelling.service import LabelSubmission
from teaapp.storage import schema
from teaapp.storage.repositories import surveys as survey_repository
from teaapp.surveys import corrections
from teaapp.surveys import service as survey_service
from teaapp.surveys.service import VisitDetails
from teaapp.surveys.trend import VisitSummary, load_visit_summaries
from teaapp.tasks import trash

pytestmark = pytest.mark.all_databases


def compute_summaries(workspace):
    summaries = [
        survey_service.load_survey_summary(workspace, visit.id)
        for visit in survey_service.load_visits(workspace)
    ]
    return list(map(VisitSummary.from_survey_summary, summaries))


def list_source_ids(workspace, visit_id):
    leaves = survey_service.load_survey_summary(workspace, visit_id).leaves
    return [leaf.photos[0].source_id for leaf in leaves]


def test_page_query_count_is_independent_of_the_visit_count(workspace):
    visit_ids = create_visits(workspace, 24, 6)
    first_html = render_survey_page(workspace).html
    statements = []
    event.listen(
        workspace.engine, "before_cursor_execute", lambda *call: statements.append(call[2])
    )
    assert render_survey_page(workspace).html == first_html
    assert sum("FROM findings" in statement for statement in statements) == 1
    statement_count = len(statements)
    for visit_id in visit_ids[:-1]:
        survey_service.remove_visit(workspace, visit_id)
    statements.clear()
    render_survey_page(workspace)
    assert len(statements) == statement_count


def test_every_change_invalidates_the_cached_summary(workspace):
    create_visits(workspace, 1, 9)
    (visit,) = survey_service.load_visits(workspace)
    source_ids = list_source_ids(workspace, visit.id)
    rescaled_details = VisitDetails("East", visit.day, "random", "1")
    submission = LabelSubmission("white_spot")
    changes = [
        lambda: survey_service.save_visit(workspace, rescaled_details, visit.id),
        lambda: corrections.set_grade(workspace, visit.id, source_ids[0], 2),
        lambda: corrections.set_diagnosis(workspace, visit.id, source_ids[1], submission),
        lambda: corrections.merge_leaves(workspace, visit.id, source_ids[4:6]),
        lambda: corrections.split_leaf(workspace, visit.id, source_ids[4]),
        lambda: corrections.remove_leaf(workspace, visit.id, source_ids[2]),
        lambda: trash.set_photos_trashed(workspace, "disease", [source_ids[3]], trashed=True),
    ]
    for apply_change in changes:
        previous_summaries = load_visit_summaries(workspace)
        apply_change()
        assert previous_summaries != load_visit_summaries(workspace) == compute_summaries(workspace)


def test_a_summary_computed_before_a_change_is_not_stored(workspace, monkeypatch):
    (visit_id,) = create_visits(workspace, 1, 3)
    source_id = list_source_ids(workspace, visit_id)[0]
    list_survey_photos = survey_repository.list_survey_photos

    def list_photos_then_set_grade(*arguments):
        photos = list_survey_photos(*arguments)
        patch.undo()
        corrections.set_grade(workspace, visit_id, source_id, 5)
        return photos

    with monkeypatch.context() as patch:
        patch.setattr(survey_repository, "list_survey_photos", list_photos_then_set_grade)
        stale_summaries = load_visit_summaries(workspace)
    assert stale_summaries != load_visit_summaries(workspace) == compute_summaries(workspace)


def test_page_renders_when_the_cache_cannot_be_written(workspace):
    create_visits(workspace, 3, 3)
    with workspace.begin_write() as connection:
        connection.execute(schema.visits.update().values(notes="locked"))
        assert "trend" in render_survey_page(workspace).figures


def test_trend_compares_only_indices_of_one_scale(workspace):
    create_visits(workspace, 3, 6)
    oldest_visit = survey_service.load_visits(workspace)[-1]
    details = VisitDetails("East", oldest_visit.day, "random", "0-5")
    survey_service.save_visit(workspace, details, oldest_visit.id)
    assert render_survey_page(workspace).html.count("On another scale") == 1


def test_concurrent_commands_create_one_visit(workspace):
    details = VisitDetails("East", date(2026, 5, 4), "random")
    survey_service.load_visits(workspace)  # creates the database
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: survey_service._find_or_create_visit(workspace, details), range(8))
        )
    assert sum(is_new for _, is_new in results) == len(survey_service.load_visits(workspace)) == 1
