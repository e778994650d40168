"""The Models page in a browser: scores, plots, versions and fine-tuning."""

import pytest
from playwright.sync_api import expect
from sqlalchemy import func, select

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.jobs.submission import wait_for_run
from teaapp.labelling.service import LabelSubmission, label_photo_file
from teaapp.storage import schema
from teaapp.tasks.classes import rename_class
from teaapp.tasks.service import (
    create_task_from_text,
    find_active_model,
    load_task,
    load_task_overview,
)
from tests.photos import make_jpeg, make_tinted_photo, write_file, write_tinted_dataset
from tests.web.browser import (
    PHONE,
    add_latency,
    cut_network,
    double_tap,
    drop_next_response,
    fits_viewport,
    get_route,
)
from tests.web.client import ApiClient

LONG_CLASS_NAME = "<b>红</b>".ljust(60, "w")
FINE_TUNE_RUN = '#training [data-kind="full"]'


def get_active_version(workspace, task_name):
    return find_active_model(workspace, task_name).card.version


def fit_model(workspace, task_name):
    """Run the queued fit in this process, unless the server's worker has claimed it."""
    (run,) = [run for run in load_task_overview(workspace, task_name).runs if run.kind == "quick"]
    wait_for_run(workspace, run)


def count_fine_tunes(workspace, task_name):
    task_id = load_task(workspace, task_name).id
    query = select(func.count()).select_from(schema.runs).filter_by(task_id=task_id, kind="full")
    with workspace.begin_read() as connection:
        return connection.scalar(query)


@pytest.fixture(scope="module", autouse=True)
def trained_task(app_workspace, tmp_path_factory):
    """The name of a task with 24 labelled photos, one model and a renamed class."""
    create_task_from_text(app_workspace, "tint", "green,red", ordered=True)
    directory = write_tinted_dataset(tmp_path_factory.mktemp("tint"), range(24))
    import_photos(app_workspace, "tint", directory, ImportOptions())
    fit_model(app_workspace, "tint")
    rename_class(app_workspace, "tint", "red", LONG_CLASS_NAME)
    fit_model(app_workspace, "tint")
    return "tint"


def test_shipped_models_show_their_cards_accuracy_and_its_test_data(open_app):
    page = open_app("stage", "models")
    expect(page.locator(".scores dd").first).to_have_text("78.1%")
    expect(page.locator(".version")).to_contain_text("Measured on 360 simulated photos")
    expect(page.locator("#training .notice")).to_contain_text("five photos of each stage")
    page.select_option("#task", "disease")
    expect(page.locator(".scores dd")).to_have_text(["90.8%", "88.0% – 93.0%", "30%–41%"])
    expect(page.locator(".version")).to_contain_text("Measured on 513 single leaves on paper")


def test_declined_fine_tune_gives_the_next_step(open_app, app_workspace, tmp_path):
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    label_photo_file(app_workspace, "disease", path, path.name, LabelSubmission("healthy"))
    page = open_app("disease", "models")
    expect(page.locator("#architecture")).to_have_value("iterationvit")
    drop_next_response(page, "**/api/fine-tune?*")
    page.click("#start-fine-tune")
    expect(page.locator(FINE_TUNE_RUN)).to_contain_text("Too few photos")
    expect(page.locator(FINE_TUNE_RUN)).to_contain_text("Next: label 50 photos or more")
    expect(page.locator("#start-fine-tune:not([aria-busy])")).to_be_visible()
    assert count_fine_tunes(app_workspace, "disease") == 1
    page.get_by_role("button", name="Label photos").click()
    expect(page.locator("body")).to_have_attribute("data-page-name", "label")


def test_scores_and_plots_fit_a_phone_and_a_cell_opens_its_photos(open_app, trained_task):
    page = open_app(trained_task, "models", **PHONE)
    expect(page.locator(".scores dt")).to_have_count(5)
    expect(page.locator("#roc .legendtext").last).to_contain_text("<b>红</b>")
    expect(page.locator("#learning-curve .scatterlayer .point")).to_have_count(1)
    page.click("#version-details summary")
    assert fits_viewport(page)
    page.locator("#confusion .nsewdrag").click(position={"x": 20, "y": 20}, force=True)
    expect(page.locator("#view")).to_contain_text("Labelled green, and taken for green")
    assert set(page.locator(".tiles b").all_inner_texts()) == {"green"}


def test_double_tap_queues_one_fine_tune_that_shows_progress_and_can_be_stopped(
    open_app, address, app_workspace, trained_task
):
    page = open_app(trained_task, "models")
    architecture = page.input_value("#architecture")
    with add_latency(page):
        double_tap(page.locator("#start-fine-tune"))
        expect(page.locator("#stop-fine-tune")).to_be_visible()
    expect(page.locator("#loss .scatterlayer .js-line").first).to_be_attached()
    expect(page.locator(FINE_TUNE_RUN)).to_contain_text("min left")

    client = ApiClient(address)
    for name, expected_status in [(architecture, 202), ("iterationvit", 409)]:
        response = client.call("POST", "fine-tune", trained_task, json={"architecture": name})
        assert response.status_code == expected_status
    page.click("#stop-fine-tune")
    expect(page.locator(FINE_TUNE_RUN)).to_contain_text("stopped")
    assert count_fine_tunes(app_workspace, trained_task) == 1


def test_versions_are_compared_in_the_address_then_rolled_back_and_exported(
    open_app, app_workspace, trained_task, tmp_path
):
    old_version = get_active_version(app_workspace, trained_task)
    page = open_app(trained_task, "models")
    expect(page.locator("#training .class-counts")).to_be_visible()
    path = write_file(tmp_path / "new.jpg", make_tinted_photo(100, "green"))
    label_photo_file(app_workspace, trained_task, path, path.name, LabelSubmission("green"))
    fit_model(app_workspace, trained_task)
    page.click(f'[data-action="compareVersion"][data-version="{old_version}"]')
    expect(page.locator("#comparison")).to_contain_text("On the 24 photos")
    assert get_route(page)["other"] == old_version
    page.reload()
    expect(page.locator("#comparison")).to_contain_text("On the 24 photos")
    page.go_back()
    expect(page.locator("#comparison")).to_have_count(0)

    with cut_network(page):
        page.click(f'.versions [data-action="activateVersion"][data-version="{old_version}"]')
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        expect(page.locator(".version h2")).not_to_contain_text(old_version)
    expect(page.locator(".version h2")).to_have_text(f"{old_version} In use")
    assert get_active_version(app_workspace, trained_task) == old_version
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as ONNX").click()
    assert download.value.suggested_filename == f"{old_version}.onnx"


def test_missing_version_is_reported_and_offers_the_active_one(open_app):
    page = open_app("stage", "models", {"version": "stage-pruned"})
    expect(page.locator("#missing-version")).to_contain_text("no version stage-pruned")
    expect(page.locator(".version")).to_have_count(0)
    page.get_by_role("button", name="Show the model in use").click()
    expect(page.locator(".version h2")).to_contain_text("In use")
