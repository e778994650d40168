"""The latencies that a user waits for in the page, measured inside Chromium."""

import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.timing import measure_seconds

# Resolves to the milliseconds from the next `event` to the frame after an attribute changes.
START_TIMER_SCRIPT = """([event, selector, attribute]) => {
    const getValue = () => document.querySelector(selector)?.getAttribute(attribute);
    const initialValue = getValue();
    window.elapsedMs = new Promise((resolve) => document.addEventListener(event, () => {
        const start = performance.now();
        const poll = () => getValue() === initialValue
            ? requestAnimationFrame(poll)
            : resolve(performance.now() - start);
        poll();
    }, { capture: true, once: true }));
}"""


class InteractionTimer:
    """Collects the durations of named interactions with `page`."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._seconds_by_name = defaultdict[str, list[float]](list)

    def time_interaction(
        self, name: str, trigger: list[str], action: Callable[..., object], *arguments: object
    ) -> None:
        """Time `action`. `trigger` holds the event, the selector and the attribute to watch."""
        self._page.evaluate(START_TIMER_SCRIPT, trigger)
        action(*arguments)
        self._seconds_by_name[name].append(self._page.evaluate("window.elapsedMs") / 1000)

    def compute_medians(self) -> dict[str, float]:
        """Return the median seconds of each interaction."""
        return {name: statistics.median(values) for name, values in self._seconds_by_name.items()}


@contextmanager
def open_browser_page() -> Iterator[Page]:
    """Open a page in a new headless Chromium."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        yield page


def time_until_rendered(
    page: Page, selector: str, action: Callable[..., object], *arguments: object
) -> float:
    """Return the seconds from `action` until a new element matches `selector`."""
    page.eval_on_selector_all(selector, "(nodes) => nodes.forEach((node) => (node.stale = true))")
    has_match = "(selector) => [...document.querySelectorAll(selector)].some((node) => !node.stale)"
    return measure_seconds(
        lambda: (action(*arguments), page.wait_for_function(has_match, arg=selector))
    )


def time_page(page_url: str, photos: Sequence[Path]) -> dict[str, float]:
    """Return the median seconds of each interaction with the Read page."""
    heatmap = ["#heatmap", "src"]
    lab_mask = ['[data-step="lab"]', "src"]
    model_version = [".answer", "data-model"]
    with open_browser_page() as page:
        timer = InteractionTimer(page)
        page.goto(page_url)
        page.select_option("#task", "disease")
        page.wait_for_selector('body[data-task-name="disease"]:not([aria-busy])')
        for index, photo in enumerate(photos):
            timer.time_interaction(
                "photo to answer", ["change", *heatmap], page.set_input_files, "#files", photo
            )
            page.evaluate("document.querySelector('#thresholds').open = true")
            threshold = str(121 + index)
            timer.time_interaction(
                "slider to masks", ["input", *lab_mask], page.fill, '[name="a_above"]', threshold
            )
            select_method = page.locator("#heatmap-method").select_option
            for method in ("Path", "Grad-CAM"):
                timer.time_interaction("other heat map", ["input", *heatmap], select_method, method)
            button = f"[data-label={page.input_value('#heatmap-class')}]"
            timer.time_interaction(
                "label to new model's answer", ["click", *model_version], page.click, button
            )
    return timer.compute_medians()
