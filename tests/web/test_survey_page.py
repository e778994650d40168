import csv
import re
from datetime import date

import pytest
from playwright.sync_api import expect

from benchmarks.survey_history import create_visits
from teaapp.labelling.service import LabelSubmission
from teaapp.surveys import corrections
from teaapp.surveys import service as survey_service
from teaapp.tasks import classes
from tests.photos import encode_test_image, make_jpeg, make_multi_leaf_image, write_file
from tests.web.browser import (
    PHONE,
    add_latency,
    cut_network,
    double_tap,
    drop_next_response,
    fits_viewport,
    get_route,
    open_tab,
    wait_until_rendered,
)


@pytest.fixture
def open_survey(open_app):
    def open_page(visit_id, **route):
        return open_app("disease", "survey", {"visit": visit_id} | route, **PHONE)

    return open_page


@pytest.fixture
def create_visit(address, app_workspace):
    """Creates a visit with the photos at `paths` through the service, and returns its id."""

    def create(plot, paths=(), day=date(2026, 5, 4), sampling="random"):
        details = survey_service.VisitDetails(plot, day, sampling)
        visit = survey_service.save_visit(app_workspace, details)
        for path in paths:
            survey_service.add_survey_photo(app_workspace, visit.id, path, path.name)
        return visit.id

    return create


def write_leaf(directory, seed, stage=6):
    return write_file(directory / f"leaf{seed}.jpg", make_jpeg(seed, stage, "leaf"))


def write_leaf_pair(directory):
    return write_file(directory / "pair.jpg", encode_test_image(make_multi_leaf_image(7, 8)))


def load_leaves(workspace, visit_id):
    return survey_service.load_survey_summary(workspace, visit_id).leaves


def fill_new_visit(page, plot, day):
    page.get_by_role("button", name="New visit").click()
    page.fill("#new-visit [name=plot]", plot)
    page.fill("#new-visit [name=day]", day)
    page.check("#new-visit [value=random]")


def submit_new_visit(page, plot, day):
    fill_new_visit(page, plot, day)
    page.click("#new-visit .main")
    expect(page.locator("#visit :checked")).to_contain_text(day)


def diagnose_leaf(page, name, label):
    page.get_by_role("button", name=f"Open {name}").click()
    page.click(f'#leaf [data-label="{label}"]')
    expect(page.locator(f'#leaf [data-label="{label}"]')).to_have_attribute("aria-pressed", "true")


def expect_leaf_count(page, count):
    expect(page.locator("#leaves dd").first).to_have_text(str(count))


def test_corrections_reach_the_figures_and_the_csv(open_app, app_workspace, tmp_path):
    page = open_app("disease", "survey", **PHONE)
    submit_new_visit(page, "South", "2026-05-03")
    leaf_paths = [write_leaf(tmp_path, seed, 6 if seed < 3 else 1) for seed in range(1, 5)]
    broken_path = write_file(tmp_path / "broken.jpg", b"no photo")
    page.set_input_files("#files", [*leaf_paths, write_leaf_pair(tmp_path), broken_path])
    expect_leaf_count(page, 5)
    expect(page.locator("#outcome")).to_contain_text("broken.jpg: The file is not a photo")
    expect(page.locator("#leaf-grid")).to_contain_text("pair.jpg")  # it needs a look

    page.click("#filter-all")
    expect(page.locator("#filter-all")).to_have_attribute("aria-pressed", "true")
    for name in ("leaf3.jpg", "leaf4.jpg"):
        page.get_by_role("checkbox", name=name).check()
    page.get_by_role("button", name="These show one leaf").click()
    expect_leaf_count(page, 4)
    for name, label in {"leaf3.jpg": "healthy", "leaf1.jpg": "brown_blight"}.items():
        diagnose_leaf(page, name, label)
        page.keyboard.press("Escape")

    page.get_by_role("button", name="Open pair.jpg").click()
    page.get_by_role("button", name="Pick one leaf").click()
    expect(page.locator("#pick .field button")).to_have_count(2)
    uncropped_uri = page.get_attribute(".leaf-photo img", "src")
    page.get_by_role("button", name="Leaf 2", exact=True).press("Enter")
    expect(page.locator(".leaf-photo img").first).not_to_have_attribute("src", uncropped_uri)
    page.click('#leaf [data-label="brown_blight"]')
    expect(page.locator('#leaf [data-label="brown_blight"][aria-pressed="true"]')).to_be_visible()
    expect(page.locator("#leaf .advice")).to_contain_text("wavy rings")
    expect(page.locator("#leaf .similar li").first).to_contain_text("Brown blight")
    assert fits_viewport(page)
    page.get_by_role("button", name="Pick one leaf").click()
    with page.expect_event("dialog") as confirmation:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Leaf 1", exact=True).press("Enter")
    assert "another leaf" in confirmation.value.message
    page.keyboard.press("Escape")
    diagnose_leaf(page, "leaf2.jpg", "anthracnose")
    page.select_option("#grade", "5")
    expect(page.locator("#grade [selected]")).to_contain_text("Grade 5")
    page.keyboard.press("Escape")

    expect(page.locator("#incidence")).to_contain_text("75%30% to 95%")
    summary = survey_service.load_survey_summary(app_workspace, int(get_route(page)["visit"]))
    expect(page.locator("#disease-index dd").first).to_have_text(f"{summary.disease_index:.1f}")
    healthy_cells = page.locator("#counts tr").last.locator("td")
    expect(healthy_cells).to_have_text(["Healthy", "1", "25%", "0%"])
    expect(page.locator("#counts")).not_to_contain_text("Incidence")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        rows = {row["files"]: row for row in csv.DictReader(file)}
    assert (rows["leaf2.jpg"]["grade"], rows["leaf2.jpg"]["graded_by"]) == ("5", "agent")
    assert rows["leaf3.jpg; leaf4.jpg"]["diagnosis"] == "healthy"
    assert float(rows["pair.jpg"]["affected_share"]) > 0.2  # the browned one of the two


def test_a_second_visit_gives_a_trend_and_a_standalone_report(
    open_survey, open_at, create_visit, app_workspace, tmp_path
):
    leaf_paths = [write_leaf(tmp_path, 11), write_leaf(tmp_path, 12, stage=1)]
    visit_id = create_visit("East <i>slope</i>", leaf_paths)
    leaves = load_leaves(app_workspace, visit_id)
    for leaf, label in zip(leaves, ("anthracnose", "healthy"), strict=True):
        source_id = leaf.photos[0].source_id
        corrections.set_diagnosis(app_workspace, visit_id, source_id, LabelSubmission(label))
    page = open_survey(visit_id)
    submit_new_visit(page, "east <i>slope</i>", "2026-06-04")
    page.set_input_files("#files", leaf_paths)
    expect_leaf_count(page, 2)
    expect(page.locator("#visits tr")).to_have_count(3)
    expect(page.locator("#trend")).to_contain_text("Incidence")
    with page.expect_download() as download:
        page.get_by_role("button", name="Report for the grower").click()
    download.value.save_as(report_path := tmp_path / "report.html")
    report = open_at(report_path.as_uri(), as_owner=False, **PHONE)
    expect(report.locator("h1")).to_have_text("East <i>slope</i>")
    expect(report.locator("main")).to_contain_text(re.compile("Anthracnose.*nitrogen", re.DOTALL))
    assert report.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert report.locator("figure polyline").count() == 2
    assert fits_viewport(report)
    assert report.pdf().startswith(b"%PDF")


def test_a_cancelled_upload_resumes_without_duplicates(open_survey, create_visit, tmp_path):
    page = open_survey(create_visit("West", sampling="picked"))
    photo = make_jpeg(1, 5, "leaf", size=(320, 240))
    paths = [write_file(tmp_path / f"{index}.jpg", photo + bytes([index])) for index in range(24)]
    page.set_input_files("#files", paths)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#outcome")).to_contain_text(re.compile(r"Stopped at \d+ / 24"))
    page.set_input_files("#files", paths)
    expect_leaf_count(page, 24)
    expect(page.locator("#view")).to_contain_text("they give no incidence")
    expect(page.locator("#incidence")).to_have_count(0)


def test_a_dragged_frame_is_read_as_a_new_photo(open_app, tmp_path):
    page = open_app("disease")
    page.set_input_files("#files", write_leaf_pair(tmp_path))
    page.get_by_role("button", name="Pick one leaf").click()
    expect(page.locator("#pick img")).to_be_visible()
    box = page.locator("#pick img").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 5)
    page.mouse.up()
    expect(page.locator('#strip [aria-current="true"]')).to_contain_text("pair-leaf.jpg")
    expect(page.locator(".figures dd").first).to_have_text(re.compile(r"^(<?0(\.\d)?)%"))


def test_a_double_tap_or_a_lost_response_creates_one_visit(open_app, app_workspace):
    page = open_app("disease", "survey", **PHONE)
    fill_new_visit(page, "Double", "2026-04-01")
    with add_latency(page):
        double_tap(page.locator("#new-visit .main"))
        expect(page.locator("#visit :checked")).to_have_text("2026-04-01 · Double")
    drop_next_response(page, "**/api/visits?*")
    submit_new_visit(page, "Double", "2026-04-02")
    assert len(survey_service.load_visits(app_workspace, "Double")) == 2


def test_the_visit_and_the_filter_survive_reload_and_back(open_survey, address, app_workspace):
    older_id, newer_id = create_visits(app_workspace, 2, 6, "History")
    page = open_survey(newer_id)
    with add_latency(page):
        page.select_option("#visit", str(older_id))
        expect(page.locator("#visit-summary")).to_have_attribute("inert", "")
        wait_until_rendered(page)
    page.click('[data-diagnosis="gray_blight"]')
    expect(page.locator("#leaf-grid li")).to_have_count(2)
    page.get_by_role("button", name="Open 3.jpg").click()
    expect(page.locator("#leaf-position")).to_have_text("2 / 2")
    page.reload()
    expect(page.locator("#visit")).to_have_value(str(older_id))
    expect(page.locator("#leaf-grid li")).to_have_count(2)
    expect(page.locator("#leaf-position")).to_have_text("2 / 2")
    page.go_back()
    expect(page.locator("#leaf")).to_be_hidden()
    expect(page.locator("#leaf-grid li")).to_have_count(6)
    open_tab(page, "read")
    with add_latency(page):
        page.click('#pages [data-page="survey"]')
        expect(page.locator("#view")).to_have_text("Loading the survey…")
        expect(page.locator("#visit")).to_have_value(str(older_id))


def test_a_deleted_visit_is_reported_and_not_replaced(open_survey, create_visit, app_workspace):
    remaining_id = create_visit("Remaining")
    deleted_id = create_visit("Deleted")
    survey_service.remove_visit(app_workspace, deleted_id)
    page = open_survey(deleted_id)
    expect(page.locator("#view h1")).to_have_text("That visit has been deleted.")
    page.select_option("#visit", str(remaining_id))
    expect(page.locator("#visit-summary h2")).to_have_text("Remaining")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#view")).not_to_contain_text("Remaining")
    assert survey_service.load_visits(app_workspace, "Remaining") == []


def test_a_partial_leaf_survives_a_reload(open_survey, create_visit, app_workspace, tmp_path):
    visit_id = create_visit("Pairs", day=date(2026, 3, 1))
    page = open_survey(visit_id)
    page.select_option("#photos-per-leaf", "2")
    page.set_input_files("#files", write_leaf(tmp_path, 21))
    expect(page.locator("#partial-leaf")).to_contain_text("1 / 2")
    page.reload()
    expect(page.locator("#photos-per-leaf")).to_have_value("2")
    expect(page.locator("#partial-leaf")).to_be_visible()
    page.set_input_files("#files", write_file(tmp_path / "broken.jpg", b"no photo"))
    expect(page.locator("#outcome")).to_contain_text("broken.jpg")
    with cut_network(page):
        page.set_input_files("#files", write_leaf(tmp_path, 22))
        page.set_input_files("#files", write_leaf(tmp_path, 23))
    expect_leaf_count(page, 2)
    names = [[photo.name for photo in leaf.photos] for leaf in load_leaves(app_workspace, visit_id)]
    assert names == [["leaf21.jpg", "leaf22.jpg"], ["leaf23.jpg"]]


def test_next_leaf_continues_past_the_first_page(open_survey, address, app_workspace):
    (visit_id,) = create_visits(app_workspace, 1, 60, "Sixty")
    page = open_survey(visit_id)
    expect(page.locator("#leaf-grid li")).to_have_count(48)
    page.get_by_role("button", name="Open 46.jpg").click()
    for index in range(47, 60):
        page.get_by_role("button", name="Next leaf").click()
        expect(page.locator(".leaf-photo img").first).to_have_attribute("alt", f"{index}.jpg")
    expect(page.locator("#leaf-position")).to_have_text("60 / 60")
    page.get_by_role("button", name="All done").click()
    expect(page.locator("#leaf")).to_be_hidden()
    page.click("#more-leaves")
    expect(page.locator("#leaf-grid li")).to_have_count(60)


def test_an_offline_diagnosis_is_shown_only_once_saved(
    open_survey, create_visit, app_workspace, tmp_path
):
    visit_id = create_visit("Offline", [write_leaf_pair(tmp_path), write_leaf(tmp_path, 31)])
    page = open_survey(visit_id)
    page.click("#check-leaves")
    expect(page.locator("#leaf-position")).to_contain_text("1 / ")
    button = page.locator('#leaf [data-label="white_spot"]')
    with cut_network(page):
        button.click()
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        expect(button).to_have_attribute("aria-pressed", "false")
    expect(button).to_have_attribute("aria-pressed", "true")
    leaves = load_leaves(app_workspace, visit_id)
    assert [leaf.diagnosis for leaf in leaves if leaf.confirmed] == ["white_spot"]


def test_long_names_fit_a_phone(open_survey, address, app_workspace, request):
    long_name = "W" * 60
    classes.rename_class(app_workspace, "disease", "gray_blight", long_name)
    request.addfinalizer(
        lambda: classes.rename_class(app_workspace, "disease", long_name, "gray_blight")
    )
    page = open_survey(create_visits(app_workspace, 2, 6, "M" * 60)[-1])
    expect(page.locator("#counts")).to_contain_text(long_name)
    assert fits_viewport(page)
    expect(page.locator("#visit :checked")).to_have_text(re.compile("^2026-01-12"))
    broken_words = page.locator("th, #visits td:first-child").evaluate_all(
        """(cells) => cells.flatMap(({ firstChild: text }) =>
            [...text.data.matchAll(/\\S+/g)].filter((word) => {
                const range = new Range();
                range.setStart(text, word.index);
                range.setEnd(text, word.index + word[0].length);
                return range.getClientRects().length > 1;
            }).map(String))"""
    )
    assert broken_words == []
    button_box = page.get_by_role("button", name="Choose photos").bounding_box()
    assert button_box["y"] + button_box["height"] < PHONE["viewport"]["height"] - 52
    page.get_by_role("button", name="Open 0.jpg").click()
    expect(page.locator("#leaf h2").first).to_contain_text(long_name)
    assert page.locator("#leaf").evaluate("(dialog) => dialog.scrollWidth <= dialog.clientWidth")
