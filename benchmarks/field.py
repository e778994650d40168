"""The latency of batches and surveys, in the CLI and in the browser."""

import os
import statistics
from datetime import datetime, timedelta
from functools import partial

from playwright.sync_api import Page

from benchmarks.apps import start_app
from benchmarks.page import open_browser_page, time_until_rendered
from benchmarks.timing import (
    LARGE_PHOTO_SIZE,
    SMALL_PHOTO_SIZE,
    TEAAPP_ARGUMENTS,
    BenchmarkContext,
    print_result_row,
    time_command,
)

BATCH_PHOTO_COUNT = 150
PHOTO_INTERVAL = timedelta(minutes=5)
time_teaapp = partial(time_command, *TEAAPP_ARGUMENTS)


def run_benchmark(context: BenchmarkContext) -> None:
    """Time the commands, and then the pages on the data that the commands created."""
    _measure_survey_commands(context)
    _measure_batch_commands(context)
    for task_name in ("stage", "disease"):  # so that the worker is idle
        time_teaapp("review", "--task", task_name)
    with start_app("app.py") as app, open_browser_page() as page:
        page.goto(app.page_url)
        page.wait_for_selector("#pages")
        _measure_batch_page(context, page)
        _measure_survey_page(context, page)


def _measure_survey_commands(context: BenchmarkContext) -> None:
    for plot, photo_count in (("near", 1), ("far", 500)):
        directory = context.create_dataset_directory(SMALL_PHOTO_SIZE, photo_count)
        time_teaapp("survey", "add", plot, directory, "--sampling", "random")
    report_path = context.scratch_directory / "report.html"
    print_result_row("`survey report`, 500", time_teaapp("survey", "report", "far", report_path))


def _measure_batch_commands(context: BenchmarkContext) -> None:
    started_at = datetime.now() - BATCH_PHOTO_COUNT * PHOTO_INTERVAL
    time_teaapp("batch", "start", "night", "--at", started_at.isoformat())
    paths = context.create_unique_photos(SMALL_PHOTO_SIZE, BATCH_PHOTO_COUNT)
    for index, path in enumerate(paths):
        timestamp = (started_at + index * PHOTO_INTERVAL).timestamp()
        os.utime(path, (timestamp, timestamp))
    seconds = time_teaapp("batch", "add", "night", paths[0].parent)
    print_result_row(f"`batch add`, {BATCH_PHOTO_COUNT} of {SMALL_PHOTO_SIZE}", seconds)
    print_result_row(f"`batch show`, {BATCH_PHOTO_COUNT}", time_teaapp("batch", "show", "night"))


def _measure_batch_page(context: BenchmarkContext, page: Page) -> None:
    _print_median(
        f"a batch of {BATCH_PHOTO_COUNT}, with its plots",
        [_time_click(page, "[data-page=batch]", "#browned-area-chart .main-svg") for _ in range(5)],
    )
    _print_median(
        "a mark", [_time_click(page, f"#mark-{stage}", "#batch-status") for stage in range(2, 7)]
    )
    paths = context.create_unique_photos(LARGE_PHOTO_SIZE, 5)
    for path in paths:  # invalidate the EXIF time, which is outside the batch
        path.write_bytes(path.read_bytes().replace(b"2022:05:03", b"0000:00:00"))
    _print_median(
        f"a {LARGE_PHOTO_SIZE} photo into the batch",
        [
            time_until_rendered(page, "#batch-status", page.set_input_files, "#files", path)
            for path in paths
        ],
    )


def _measure_survey_page(context: BenchmarkContext, page: Page) -> None:
    time_until_rendered(page, "[data-page=survey]", page.select_option, "#task", "disease")
    _print_median(
        "a visit of 500", [_time_click(page, "[data-page=survey]", "#counts") for _ in range(5)]
    )
    buttons = [f"#leaf-grid li:nth-child({position}) button" for position in (1, 2, 3)]
    _print_median("one leaf of it", [_time_click(page, button, "#leaf h2") for button in buttons])
    page.keyboard.press("Escape")
    time_until_rendered(page, "#counts", partial(page.select_option, "#visit", index=1))
    paths = context.create_unique_photos(LARGE_PHOTO_SIZE, 100)
    _print_median(
        f"a drop of 100 of {LARGE_PHOTO_SIZE}",
        [time_until_rendered(page, "#counts", page.set_input_files, "#files", paths)],
    )


def _time_click(page: Page, selector: str, result_selector: str) -> float:
    """Return the seconds from a click on `selector` until a new `result_selector` is rendered."""
    return time_until_rendered(page, result_selector, page.dispatch_event, selector, "click")


def _print_median(name: str, seconds: list[float]) -> None:
    print_result_row(f"Page: {name}", statistics.median(seconds))
