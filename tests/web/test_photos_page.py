import pytest
from playwright.sync_api import expect

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.tasks.classes import add_class, rename_class
from teaapp.tasks.service import find_active_model
from tests.photos import write_class_directories
from tests.processes import wait_until
from tests.web.browser import (
    add_latency,
    cut_network,
    double_tap,
    drop_next_response,
    fits_viewport,
    get_route,
    open_tab,
)
from tests.web.labelling import (
    MARKUP,
    TOUCH_PHONE,
    SampleTask,
    enter_labeller_name,
    expect_editor_photo,
    press_editor_key,
    wait_for_editor_photo,
)


@pytest.fixture
def task(app_workspace, tmp_path):
    return SampleTask.create(app_workspace, tmp_path / "in")


def get_tiles(page):
    return page.locator(".tiles [data-photo]")


def select_all_as(page, label):
    page.get_by_role("button", name="Select all").click()
    page.select_option("#grid-label", label=label)


def test_the_page_index_and_the_filters_survive_reload_and_back(open_app, task):
    oldest_id, *_ = task.add_photos(50, group=MARKUP)
    page = open_app(task.name, "photos")
    tiles = get_tiles(page)
    expect(tiles).to_have_count(48)
    page.click("#next-page")
    expect(tiles).to_have_count(2)
    page.select_option("#filter-group", label=MARKUP)
    expect(tiles).to_have_count(48)
    page.reload()
    expect(page.locator("#filter-group option:checked")).to_have_text(MARKUP)
    page.go_back()
    expect(tiles).to_have_count(2)
    page.locator(".tiles .open").last.click()
    expect_editor_photo(page, oldest_id)
    page.go_back()
    expect(page.locator("#page-number")).to_have_value("2")


def test_the_selection_survives_turning_the_page(open_app, task):
    photo_ids = task.add_photos(49)
    page = open_app(task.name, "photos")
    tiles = get_tiles(page)
    tiles.first.click()
    page.select_option("#grid-label", label="red")
    page.click("#next-page")
    expect(tiles).to_have_count(1)
    tiles.first.click()
    page.click("#previous-page")
    expect(tiles).to_have_count(48)
    expect(tiles.first).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#selection b")).to_have_text("Selected: 2")
    page.get_by_role("button", name="Label them").click()
    expect(page.locator("#selection")).to_be_hidden()
    assert task.load_labels() == {photo_ids[0]: "red", photo_ids[-1]: "red"}


def test_a_range_is_labelled_filtered_moved_to_the_bin_and_deleted(open_app, task):
    task.add_photos(5)
    page = open_app(task.name, "photos")
    enter_labeller_name(page, "Mei")
    tiles = get_tiles(page)
    tiles.nth(1).click()
    tiles.nth(3).click(modifiers=["Shift"])
    page.select_option("#grid-label", label="red")
    page.get_by_role("button", name="Label them").click()
    expect(page.locator(".tiles .labelled")).to_have_count(3)
    page.select_option("#filter-labeller", label="Mei")
    expect(tiles).to_have_count(3)
    page.get_by_role("button", name="Select all").click()
    page.get_by_role("button", name="Move to the bin").click()
    expect(tiles).to_have_count(0)
    page.select_option("#filter-view", label="The bin")
    expect(tiles).to_have_count(3)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Empty the bin").click()
    expect(page.locator("#outcome")).to_have_text("Deleted for good: 3.")


def test_a_double_tap_saves_bulk_labels_once_so_that_undo_works(open_app, task):
    task.add_photos(3)
    page = open_app(task.name, "photos")
    select_all_as(page, "red")
    with add_latency(page):
        double_tap(page.get_by_role("button", name="Label them"))
        expect(page.locator(".tiles .labelled")).to_have_count(3)
    assert task.count_label_events() == 3
    page.click("#grid-undo")
    expect(page.locator(".tiles .unlabelled")).to_have_count(3)
    expect(page.locator("#grid-undo")).to_be_hidden()


def test_a_bulk_change_waits_for_the_network_and_is_applied_once(open_app, task):
    task.add_photos(2)
    page = open_app(task.name, "photos")
    select_all_as(page, "red")
    drop_next_response(page, "**/api/labels?*")
    page.get_by_role("button", name="Label them").click()
    expect(page.locator(".tiles .labelled")).to_have_count(2)
    assert task.count_label_events() == 2
    with cut_network(page):
        page.click("#grid-undo")
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        expect(page.locator(".tiles .labelled")).to_have_count(2)
    expect(page.locator(".tiles .unlabelled")).to_have_count(2)


def test_a_bulk_label_reports_the_disputes_that_it_leaves(open_app, task):
    photo_id, _ = task.add_photos(2)
    task.add_label([photo_id], "green", "Chen")
    page = open_app(task.name, "photos")
    select_all_as(page, "red")
    page.get_by_role("button", name="Label them").click()
    expect(page.locator("#toast")).to_contain_text("until settled: 1.")


def test_the_class_filter_follows_a_renamed_class(open_app, task):
    photo_id, _ = task.add_photos(2)
    task.add_label([photo_id], "red")
    page = open_app(task.name, "photos")
    page.select_option("#filter-class", label="red")
    expect(get_tiles(page)).to_have_count(1)
    open_tab(page, "label")
    rename_class(task.workspace, task.name, "red", "crimson")
    open_tab(page, "photos")
    expect(page.locator("#filter-class option:checked")).to_have_text("crimson")
    expect(get_tiles(page)).to_have_count(1)
    assert get_route(page)["label"] == "crimson"


def test_an_invalid_filter_is_reported_and_an_unmatched_one_is_shown(open_app, task):
    task.add_photos(1)
    page = open_app(task.name, "photos", {"since": "yesterday"})
    expect(page.locator("#toast")).to_contain_text("since")
    expect(get_tiles(page)).to_have_count(1)
    page.select_option("#filter-agreement", label="Disagrees")
    expect(get_tiles(page)).to_have_count(0)
    page.goto(f"{page.url}&group=absent")
    expect(page.locator("#filter-group option:checked")).to_have_text("absent")
    page.locator(".empty button").click()
    expect(get_tiles(page)).to_have_count(1)


def test_a_long_class_name_does_not_widen_either_page_on_a_phone(open_app, task):
    long_name = "W" * 60
    add_class(task.workspace, task.name, long_name)
    task.add_label(task.add_photos(1), long_name, long_name)
    page = open_app(task.name, "photos", **TOUCH_PHONE)
    page.click("#filters summary")
    select_all_as(page, long_name)
    assert fits_viewport(page)
    page.tap(".tiles .open")
    wait_for_editor_photo(page)
    assert fits_viewport(page)


def test_a_confusion_cell_lists_its_photos_and_they_can_be_relabelled_blind(open_app, task):
    dataset_directory = write_class_directories(task.input_directory, {"green": 1, "red": 6}, 12)
    import_photos(task.workspace, task.name, dataset_directory, ImportOptions())
    version = wait_until(lambda: find_active_model(task.workspace, task.name)).card.version
    wait_until(lambda: all(photo.item.suggestion for photo in task.load_photos(label="green")))
    page = open_app(task.name, "photos", {"version": version, "truth": "green", "answer": "green"})
    expect(page.locator("#view")).to_contain_text("Labelled green, and taken for green")
    assert set(page.locator(".tiles b").all_inner_texts()) == {"green"}
    page.locator(".tiles .open").first.click()
    wait_for_editor_photo(page)
    page.check("#blind")
    expect(page.locator("#photo-details")).to_be_empty()
    expect(page.locator("#editor-image img")).to_be_visible()
    expect(page.locator("#skip")).to_be_enabled()
    press_editor_key(page, "1")
    expect(page.locator("#save-status")).to_contain_text("The model said: green")
    wait_until(lambda: find_active_model(task.workspace, task.name).card.version != version)
