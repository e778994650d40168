"""The latency of each page with 50,000 photos stored."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from benchmarks.apps import start_app
from benchmarks.page import InteractionTimer, open_browser_page, time_until_rendered
from benchmarks.timing import BenchmarkContext, print_result_row
from teaapp.datasets.directories import list_photo_paths
from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.storage import schema
from teaapp.storage.repositories.labels import insert_labels
from teaapp.storage.repositories.photos import compute_sha256, get_photo_path
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import create_task_from_text, load_task_overview

TASK_NAME = "many"
STORED_COUNT = 50_000
LABELLED_COUNT = 2_000
GROUP_SIZE = 250


def populate_workspace(workspace: Workspace, data_directory: Path) -> None:
    """Store copies of real photos, each made distinct by trailing bytes."""
    task = create_task_from_text(workspace, TASK_NAME, "a,b,c,d,e", ordered=False)
    rng = np.random.default_rng(0)
    source_paths = list_photo_paths(data_directory / "disease" / "india")
    originals = [path.read_bytes() for path in source_paths]
    photo_ids = range(1, STORED_COUNT + 1)
    photo_rows = []
    for photo_id in photo_ids:
        content = originals[photo_id % len(originals)] + str(photo_id).encode()
        path = get_photo_path(workspace, compute_sha256(content))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        photo_rows.append({"id": photo_id, "sha256": path.name, "fingerprint": rng.bytes(32)})
    name_rows = [{"photo_id": photo_id, "name": f"{photo_id}.jpg"} for photo_id in photo_ids]
    example_rows = [
        {"task_id": task.id, "photo_id": photo_id, "group_name": f"plot {photo_id // GROUP_SIZE}"}
        for photo_id in photo_ids
    ]
    with workspace.begin_write() as connection:
        connection.execute(schema.photos.insert(), photo_rows)
        connection.execute(schema.photo_names.insert(), name_rows)
        connection.execute(schema.examples.insert(), example_rows)
        for class_index, label in enumerate(task.classes):
            class_photo_ids = photo_ids[class_index : LABELLED_COUNT : len(task.classes)]
            insert_labels(connection, task, class_photo_ids, label, labeller="", source="import")


def measure_grid(page: Page) -> None:
    """Print the median time to turn the page, to jump to a far page, and to apply a filter."""
    timer = InteractionTimer(page)
    first_tile = [".tiles button", "data-photo"]
    page.click('#pages [data-page="photos"]')
    for repeat in range(5):
        page.wait_for_selector("#next-page")
        timer.time_interaction(
            "the grid's next page", ["click", *first_tile], page.click, "#next-page"
        )
        page.fill("#page-number", str(1000 - repeat))
        timer.time_interaction("page 1,000", ["change", *first_tile], page.keyboard.press, "Enter")
        options = (("class", 1 + repeat), ("class", 0), ("group", 9 + repeat), ("group", 0))
        for field, option_index in options:
            select_option = partial(page.select_option, f"#filter-{field}", index=option_index)
            timer.time_interaction("a filter", ["change", *first_tile], select_option)
    for step, seconds in timer.compute_medians().items():
        print_result_row(f"{STORED_COUNT:,} stored: {step}", seconds)


def measure_page_opening(page: Page) -> None:
    """Print the median time to open each page. The Label page is left open."""
    ready_selectors = {
        "models": ".main-svg",
        "data": "#agreement",
        "photos": ".tiles",
        "label": "#editor-image img",
    }
    click = partial(page.dispatch_event, type="click")
    for name, selector in ready_selectors.items():
        durations = [
            time_until_rendered(page, selector, click, f"#pages [data-page={name}]")
            for _ in range(5)
        ]
        title = f"{STORED_COUNT:,} stored: opening the {name} page"
        print_result_row(title, statistics.median(durations))


def measure_label_keys(page: Page, title_suffix: str = "") -> None:
    """Print the median time from a class's key to the next photo."""
    timer = InteractionTimer(page)
    title = f"{STORED_COUNT:,} stored: a key to the next photo{title_suffix}"
    for _ in range(30):
        page.wait_for_timeout(400)
        timer.time_interaction(
            title, ["keydown", "#editor", "data-photo"], page.keyboard.press, "1"
        )
    print_result_row(title, timer.compute_medians()[title])


def run_benchmark(context: BenchmarkContext) -> None:
    """Print every figure. The app's worker extracts features throughout."""
    workspace = Workspace()
    populate_workspace(workspace, context.data_directory)
    wait_for_run(workspace, request_training(workspace, TASK_NAME))
    with start_app("app.py") as app, open_browser_page() as page:
        page.goto(app.page_url)
        page.select_option("#task", TASK_NAME)
        page.wait_for_selector(f'body[data-task-name="{TASK_NAME}"]')
        measure_grid(page)
        measure_page_opening(page)
        measure_label_keys(page)
        request_training(workspace, TASK_NAME, epochs=100)
        while not any(run.training_curve for run in load_task_overview(workspace, TASK_NAME).runs):
            page.wait_for_timeout(1000)
        measure_label_keys(page, ", during a fine-tune")
