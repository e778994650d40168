"""The running app: its start, `/predict`, ten users at once, its memory, and the Read page."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from gradio_client import Client, handle_file

from benchmarks.apps import start_app
from benchmarks.page import open_browser_page, time_page
from benchmarks.timing import (
    BASELINE_ARGUMENTS,
    LARGE_PHOTO_SIZE,
    SMALL_PHOTO_SIZE,
    BenchmarkContext,
    measure_seconds,
    print_result_row,
    read_memory_megabytes,
)

CONCURRENT_USER_COUNT = 10
create_client = partial(Client, verbose=False, download_files=False)


def time_requests(
    client: Client, endpoint: str, photos: list[Path], *arguments: str
) -> list[float]:
    return [
        measure_seconds(partial(client.predict, handle_file(photo), *arguments, api_name=endpoint))
        for photo in photos
    ]


def time_median_request(
    client: Client, endpoint: str, photos: list[Path], *arguments: str
) -> float:
    return statistics.median(
        time_requests(client, endpoint, photos, *arguments)[1:]
    )  # the first warms it up


def time_startup(selector: str, *arguments: str) -> float:
    with open_browser_page() as page, start_app(*arguments) as app:
        page.goto(app.page_url)
        page.wait_for_selector(selector)
        return time.perf_counter() - app.started_at


def time_concurrent_users(
    context: BenchmarkContext, address: str, endpoint: str, *arguments: str
) -> list[float]:
    """Return the median and 95th percentile, in seconds, of users who send photos back to back."""
    users = [
        (create_client(address), context.create_unique_photos(LARGE_PHOTO_SIZE, 6))
        for _ in range(CONCURRENT_USER_COUNT)
    ]
    with ThreadPoolExecutor(CONCURRENT_USER_COUNT) as pool:
        durations = pool.map(
            lambda user: time_requests(user[0], endpoint, user[1], *arguments), users
        )
        return np.quantile(list(durations), [0.5, 0.95]).tolist()


def run_benchmark(context: BenchmarkContext) -> None:
    os.environ["GRADIO_TEMP_DIR"] = str(context.scratch_directory / "uploads")
    plain = time_startup("button:has-text('Run')", *BASELINE_ARGUMENTS, "serve")
    print_result_row(
        "Start to a usable page", time_startup("body:not([aria-busy]) #task", "app.py"), plain=plain
    )
    with start_app(*BASELINE_ARGUMENTS, "serve") as baseline_app, start_app("app.py") as app:
        client, baseline_client = create_client(app.address), create_client(baseline_app.address)
        for size in (LARGE_PHOTO_SIZE, SMALL_PHOTO_SIZE):
            counts = {"plain": 6, "careful": 8, "floor": 16}
            baselines = {
                name: time_median_request(
                    baseline_client, f"/{name}", context.create_unique_photos(size, count)
                )
                for name, count in counts.items()
            }
            for task in ("disease", "stage"):
                seconds = time_median_request(
                    client, "/predict", context.create_unique_photos(size, 22), task
                )
                print_result_row(f"`/predict`, {task}, {size}", seconds, "", **baselines)
        median_seconds, p95_seconds = time_concurrent_users(
            context, app.address, "/predict", "disease"
        )
        careful = time_concurrent_users(context, baseline_app.address, "/careful")
        print_result_row(
            f"{CONCURRENT_USER_COUNT} users at once, {LARGE_PHOTO_SIZE}: p50",
            median_seconds,
            careful=careful[0],
        )
        peak = f"{read_memory_megabytes(app.process_id, 'VmHWM')} MB at most so far"
        print_result_row(
            f"{CONCURRENT_USER_COUNT} users at once, {LARGE_PHOTO_SIZE}: p95",
            p95_seconds,
            peak,
            careful=careful[1],
        )
        for step, seconds in time_page(
            app.page_url, context.create_unique_photos(LARGE_PHOTO_SIZE, 6)
        ).items():
            print_result_row(f"Page, {LARGE_PHOTO_SIZE}: {step}", seconds)
