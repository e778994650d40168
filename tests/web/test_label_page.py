import re

import pytest
from playwright.sync_api import expect

from teaapp import accounts
from teaapp.tasks.classes import retire_class
from teaapp.tasks.trash import set_photos_trashed
from tests.web.browser import (
    add_latency,
    cut_network,
    double_tap,
    drop_next_response,
    fits_viewport,
    get_route,
)
from tests.web.client import ApiClient
from tests.web.labelling import (
    MARKUP,
    TOUCH_PHONE,
    SampleTask,
    enter_labeller_name,
    expect_editor_photo,
    press_editor_key,
    wait_for_editor_photo,
    wait_until_saved,
)

PASSWORD = "three shakes"


@pytest.fixture
def task(app_workspace, tmp_path):
    return SampleTask.create(app_workspace, tmp_path / "in")


@pytest.fixture
def open_editor(open_app, task):
    """Opens the Label page, and waits for its first photo."""

    def open_page(route=None, **options):
        page = open_app(task.name, "label", route, **options)
        wait_for_editor_photo(page)
        return page

    return open_page


@pytest.fixture(scope="module")
def labeller_client(app_workspace, address):
    """Signed in as Lin, who has the labeller role."""
    accounts.save_user(app_workspace, "Lin", "labeller", PASSWORD)
    with ApiClient(address, cookies={}) as client:
        assert client.sign_in("Lin", PASSWORD).status_code == 200
        yield client


@pytest.fixture
def disputed_id(task):
    (photo_id,) = task.add_photos(1)
    task.add_label([photo_id], "green", "Mei", note=f"{MARKUP} 1")
    task.add_label([photo_id], "red", "Chen")
    return photo_id


def wait_for_prefetch(page):
    """Wait until the editor has shown the next photo once, so that it holds it."""
    photo_id = press_editor_key(page, "s")
    wait_for_editor_photo(page)
    page.keyboard.press("u")
    expect_editor_photo(page, photo_id)


def list_notes(photo):
    return [(note.labeller, note.text) for note in photo.notes]


def test_keys_label_skip_undo_and_zoom_added_photos(open_app, task):
    page = open_app(task.name, "label")
    enter_labeller_name(page, "Mei")
    page.set_input_files("#editor-files", task.write_photos(4))
    wait_for_editor_photo(page)
    page.keyboard.press("n")
    page.keyboard.type(f"{MARKUP} 1\n")
    first_id = press_editor_key(page, "1")
    skipped_id = press_editor_key(page, "s")
    mistaken_id = press_editor_key(page, "2")
    page.keyboard.press("u")
    expect_editor_photo(page, mistaken_id)
    wait_until_saved(page)
    expect(page.locator("#save-status")).to_be_empty()
    assert task.load_labels() == {first_id: "green"}
    assert list_notes(task.load_photo(first_id)) == [("Mei", f"{MARKUP} 1")]

    page.keyboard.press("z")
    expect(page.locator("#zoom img")).to_be_visible()
    page.keyboard.press("Escape")
    press_editor_key(page, "x")
    press_editor_key(page, "3")
    expect(page.locator("#save-status")).to_contain_text(f"Saved: {MARKUP}")
    page.get_by_role("button", name="Show the skipped").click()
    expect_editor_photo(page, skipped_id)
    assert task.load_photo(mistaken_id).item.state == "unusable"


def test_a_second_opinion_on_a_phone_is_blind_and_opens_a_dispute(open_editor, task):
    labelled_id, _ = task.add_photos(2)
    task.add_label([labelled_id], "green", "Mei")
    page = open_editor(locale="zh-CN", **TOUCH_PHONE)
    page.select_option("#queue", "second")
    expect(page.locator("#blind")).to_be_hidden()
    expect(page.locator("#name-prompt")).to_be_visible()
    enter_labeller_name(page, "Lin")
    expect(page.locator("#name-prompt")).to_be_hidden()
    expect_editor_photo(page, labelled_id)
    expect(page.locator("#photo-details")).not_to_contain_text("Mei")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.tap('#editor [data-label="red"]')
    expect(page.locator("#save-status.warning")).to_be_visible()
    assert task.load_photo(labelled_id).item.state == "disputed"


@pytest.mark.parametrize("queue", ["disputes", "chosen"])
def test_an_admin_settles_a_dispute_from_its_queue_or_the_grid(
    open_editor, task, disputed_id, queue
):
    page = open_editor({"queue": queue, "photos": disputed_id})
    expected_details = re.compile(f"green.*Mei.*red.*Chen.*settles.*{MARKUP} 1", re.S)
    expect(page.locator("#photo-details")).to_contain_text(expected_details)
    press_editor_key(page, "2")
    expect(page.locator("#save-status")).to_contain_text("Saved: red")
    assert task.load_labels() == {disputed_id: "red"}


def test_a_labeller_is_told_that_a_dispute_stays_open(
    open_at, address, labeller_client, task, disputed_id
):
    page = open_at(address, as_owner=False)
    page.request.post(f"{address}login", form={"username": "Lin", "password": PASSWORD})
    page.goto(f"{address}?task={task.name}&page=label&queue=chosen&photos={disputed_id}")
    expect(page.locator("#photo-details")).to_contain_text("stays in dispute")
    expect(page.get_by_role("button", name="Delete note")).to_have_count(0)
    press_editor_key(page, "2")
    expect(page.locator("#save-status")).to_contain_text("stays in dispute")
    for fields in ({"settles_dispute": True}, {"queue": "disputes"}, {"queue": "check"}):
        body = {"photo_ids": [disputed_id], "label": "red"} | fields
        assert labeller_client.call("POST", "labels", task.name, json=body).status_code == 403
    assert task.load_photo(disputed_id).item.state == "disputed"


def test_a_labeller_deletes_only_their_own_notes(labeller_client, task, disputed_id):
    body = {"photo_id": disputed_id, "note": "torn", "labeller": "Mei"}
    assert labeller_client.call("POST", "notes", task.name, json=body).status_code == 201
    mei_note, lin_note = task.load_photo(disputed_id).notes
    assert lin_note.labeller == "Lin"
    cards_body = {"queue": "chosen", "chosen_ids": [disputed_id]}
    (card,) = labeller_client.call("POST", "label/cards", task.name, json=cards_body).json()[
        "cards"
    ]
    assert re.findall(r'data-note-id="(\d+)"', card["details_html"]) == [str(lin_note.id)]

    assert labeller_client.call("DELETE", f"notes/{mei_note.id}", task.name).status_code == 403
    labeller_client.call("POST", "labels/undo", task.name, json={"note_ids": [mei_note.id]})
    assert labeller_client.call("DELETE", f"notes/{lin_note.id}", task.name).status_code == 204
    assert task.load_photo(disputed_id).notes == [mei_note]


def test_an_admin_deletes_any_note(open_editor, task, disputed_id):
    page = open_editor({"queue": "disputes"})
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete note").click()
    expect(page.locator(".photo-note")).to_have_count(0)
    assert task.load_photo(disputed_id).notes == []


def test_undo_deletes_the_note_of_a_label_or_a_skip(open_editor, task):
    photo_id, _ = task.add_photos(2)
    page = open_editor({"queue": "oldest"})
    page.keyboard.type("ntorn\n")
    for key in ("1", "s"):
        press_editor_key(page, key)
        wait_until_saved(page)
        assert list_notes(task.load_photo(photo_id)) == [("", "torn")]
        page.keyboard.press("u")
        wait_until_saved(page)
        assert task.load_photo(photo_id).notes == []
        expect(page.locator("#note")).to_have_value("torn")


def test_an_undo_overtakes_no_save_and_the_next_key_applies_to_its_photo(open_editor, task):
    task.add_photos(3)
    page = open_editor()
    photo_id = wait_for_editor_photo(page)
    held_requests = []
    page.route("**/api/labels?*", lambda route: held_requests.append(route), times=1)
    page.keyboard.type("1u3u2")
    expect(page.locator("#unsaved-count")).to_have_text("Changes not saved yet: 5")
    page.wait_for_timeout(200)
    assert task.count_label_events() == 0
    held_requests[0].continue_()
    expect(page.locator("#save-status")).to_contain_text("Saved: red")
    assert task.load_labels() == {photo_id: "red"}


def test_a_double_tap_labels_one_photo_and_keys_do_not_wait(open_editor, task):
    photo_ids = task.add_photos(3)
    page = open_editor({"queue": "oldest"})
    wait_for_prefetch(page)
    page.wait_for_timeout(600)
    with add_latency(page):
        double_tap(page.locator('#editor [data-label="red"]'))
        assert page.get_attribute("#editor", "data-photo") == str(photo_ids[1])
        page.keyboard.press("1")
        assert page.get_attribute("#editor", "data-photo") == str(photo_ids[2])
        wait_until_saved(page)
    assert task.load_labels() == {photo_ids[0]: "red", photo_ids[1]: "green"}


@pytest.mark.parametrize("queue", ["oldest", "second"])
def test_the_first_click_after_typing_a_name_labels_the_photo(open_editor, task, queue):
    labelled_id, _ = task.add_photos(2)
    task.add_label([labelled_id], "red", "Chen")
    page = open_editor({"queue": queue})
    photo_id = wait_for_editor_photo(page)
    page.fill("#labeller", "Mei")
    page.click('#editor [data-label="red"]', delay=400)
    expect(page.locator("#save-status")).to_contain_text("Saved: red")
    assert task.load_photo(photo_id).active_labels[-1].labeller == "Mei"


def test_the_second_opinion_queue_follows_the_typed_name(open_editor, task):
    mei_photo_id, chen_photo_id = task.add_photos(2)
    task.add_label([mei_photo_id], "red", "Mei")
    task.add_label([chen_photo_id], "red", "Chen")
    page = open_editor({"queue": "second"})
    expect_editor_photo(page, mei_photo_id)
    enter_labeller_name(page, "MEI")
    expect_editor_photo(page, chen_photo_id)
    expect(page.locator("#remaining-count")).to_have_text("1 left")


def test_reload_and_back_keep_the_queue_and_the_chosen_photo(open_editor, task):
    oldest_id, middle_id, newest_id = task.add_photos(3)
    page = open_editor({"queue": "chosen", "photos": f"{newest_id}-{middle_id}"})
    assert press_editor_key(page, "1") == newest_id
    wait_until_saved(page)
    page.reload()
    expect_editor_photo(page, middle_id)
    page.select_option("#queue", "oldest")
    expect_editor_photo(page, oldest_id)
    assert get_route(page) == {"task": task.name, "page": "label", "queue": "oldest"}
    page.reload()
    expect(page.locator("#queue")).to_have_value("oldest")
    page.go_back()
    expect_editor_photo(page, middle_id)


def test_a_chosen_photo_in_the_bin_is_reported_and_cannot_be_labelled(open_editor, task):
    trashed_id, next_id = task.add_photos(2)
    set_photos_trashed(task.workspace, task.name, [trashed_id], trashed=True)
    page = open_editor({"queue": "chosen", "photos": f"{trashed_id}-{next_id}"})
    expect(page.locator("#photo-details")).to_contain_text("moved to the bin")
    page.keyboard.type("1s")
    expect_editor_photo(page, next_id)
    assert task.count_label_events() == 0


def test_a_refused_label_brings_its_photo_back(open_editor, task):
    photo_id, _ = task.add_photos(2)
    page = open_editor({"queue": "oldest"})
    retire_class(task.workspace, task.name, "red")
    page.keyboard.press("2")
    expect(page.locator("#save-status")).to_contain_text("Not saved: red is not a class")
    expect_editor_photo(page, photo_id)


def test_a_label_or_an_undo_made_offline_shows_as_unsaved_until_it_is_saved(open_editor, task):
    photo_id, _ = task.add_photos(2)
    page = open_editor({"queue": "oldest"})
    for key, expected_labels in (("1", {photo_id: "green"}), ("u", {})):
        with cut_network(page):
            page.keyboard.press(key)
            expect(page.locator("#unsaved-count")).to_have_text("Changes not saved yet: 1")
            expect(page.locator("#save-status")).to_be_empty()
        wait_until_saved(page)
        assert task.load_labels() == expected_labels

    drop_next_response(page, "**/api/labels?*")
    page.keyboard.press("2")
    expect(page.locator("#save-status")).to_contain_text("Saved: red")
    assert task.count_label_events() == 1


def test_the_editor_recovers_when_it_runs_out_of_photos_offline(open_editor, task):
    photo_ids = task.add_photos(8)
    page = open_editor({"queue": "oldest"})
    with cut_network(page):
        page.keyboard.type("ssssss")
        expect(page.locator("#editor-loading")).to_be_visible()
    assert wait_for_editor_photo(page) in photo_ids[1:]


def test_a_refused_request_for_photos_can_be_retried(open_editor, task):
    task.add_photos(1)
    page = open_editor()
    page.route(
        "**/api/label/cards?*",
        lambda route: route.fulfill(status=503, json={"error": "The database is down."}),
        times=1,
    )
    page.select_option("#queue", "oldest")
    expect(page.locator("#editor-error")).to_contain_text("The database is down.")
    page.click("#editor-error button")
    wait_for_editor_photo(page)
    assert fits_viewport(page)
