"""`python -m benchmarks.survey_history`: the Survey page with 1 full visit to a plot, and with 24.

The findings are inserted as rows, so it needs no photos.
"""

import statistics
import tempfile
import time
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from teaapp.storage import schema
from teaapp.storage.repositories.photos import compute_sha256, load_thumbnail
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.workspace import Workspace
from teaapp.surveys import service as survey_service
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import PageContext
from teaapp.web.operations import BackgroundOperations
from teaapp.web.routers.survey import (
    LEAF_PAGE_SIZE,
    SurveyPageResponse,
    SurveyQuery,
    get_survey_page,
)
from teaapp.web.uploads import UploadStore

VISIT_COUNTS = (1, 24)
REPEAT_COUNT = 60


def create_visits(
    workspace: Workspace, visit_count: int, leaf_count: int, plot: str = "East"
) -> list[int]:
    """Add weekly visits to `plot`, in which every third leaf is diseased. Return their ids."""
    visit_ids = []
    for week in range(visit_count):
        day = date(2026, 1, 5) + timedelta(weeks=week)
        visit = survey_service.save_visit(
            workspace, survey_service.VisitDetails(plot, day, "random")
        )
        hashes = [compute_sha256(f"{plot} {week} {index}".encode()) for index in range(leaf_count)]
        with workspace.begin_write() as connection:
            _insert_findings(connection, visit.id, hashes)
        visit_ids.append(visit.id)
    pixels = np.random.default_rng(0).integers(90, 130, (168, 224, 3), np.uint8)
    for sha256 in hashes[:LEAF_PAGE_SIZE]:  # the thumbnails that the newest visit's page shows
        load_thumbnail(workspace, sha256, pixels)
    return visit_ids


def _insert_findings(connection: Connection, visit_id: int, hashes: Sequence[str]) -> None:
    task = get_task(connection, SURVEY_TASK_NAME)
    insert = schema.photos.insert().returning(schema.photos.c.id, sort_by_parameter_order=True)
    photo_rows = [{"sha256": sha256, "fingerprint": b""} for sha256 in hashes]
    photo_ids = connection.scalars(insert, photo_rows).all()
    example_rows = [{"task_id": task.id, "photo_id": photo_id} for photo_id in photo_ids]
    connection.execute(schema.examples.insert(), example_rows)
    base_probabilities = dict.fromkeys(task.classes, 0.01)
    finding_rows = [
        {
            "source_id": photo_id,
            "photo_id": photo_id,
            "name": f"{index}.jpg",
            "leaf": str(index),
            "affected": index % 40 / 100,
            "chances": base_probabilities | {"healthy" if index % 3 else "gray_blight": 0.92},
        }
        for index, photo_id in enumerate(photo_ids)
    ]
    insert_finding = schema.findings.insert().values(
        visit_id=visit_id, model="benchmark", status="ok"
    )
    connection.execute(insert_finding, finding_rows)


def render_survey_page(workspace: Workspace) -> SurveyPageResponse:
    """Call the page's route for the newest visit, without a server."""
    context = PageContext(
        language="en",
        task_name=SURVEY_TASK_NAME,
        workspace=workspace,
        uploads=UploadStore(workspace.cache_directory),
        operations=BackgroundOperations(),
        access_level=AccessLevel.ADMIN,
        user_name=None,
    )
    return get_survey_page(context, SurveyQuery())


def measure_milliseconds(workspace: Workspace) -> tuple[float, float]:
    """Return the CPU time and the wall time of one call."""
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    render_survey_page(workspace)
    return 1000 * (time.process_time() - cpu_start), 1000 * (time.perf_counter() - wall_start)


def main() -> None:
    """Print the median times, and their ratio, as a Markdown table."""
    with tempfile.TemporaryDirectory() as directory:
        workspaces = {
            count: Workspace(Path(directory, str(count)), force_sqlite=True)
            for count in VISIT_COUNTS
        }
        samples: dict[int, list[tuple[float, float]]] = {count: [] for count in workspaces}
        for count, workspace in workspaces.items():
            create_visits(workspace, count, survey_service.MAX_VISIT_PHOTOS)
            render_survey_page(workspace)  # loads the templates, and fills the summaries
        for _ in range(REPEAT_COUNT):
            for count, workspace in workspaces.items():
                samples[count].append(measure_milliseconds(workspace))
        for workspace in workspaces.values():
            workspace.close()
    print("| Visits | Median CPU time | Median wall time |\n|---|---|---|")
    medians = [list(map(statistics.median, zip(*times, strict=True))) for times in samples.values()]
    for count, (cpu_ms, wall_ms) in zip(VISIT_COUNTS, medians, strict=True):
        print(f"| {count} | {cpu_ms:.1f} ms | {wall_ms:.1f} ms |")
    cpu_ratio, wall_ratio = (large / small for small, large in zip(*medians, strict=True))
    print(f"| Ratio | {cpu_ratio:.2f} | {wall_ratio:.2f} |")


if __name__ == "__main__":
    main()
