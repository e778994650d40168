"""The Batch page in a browser: a batch's course, its address, and a poor network."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect

from teaapp.batches.events import load_log_entries, log_step, mark_stage
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.service import (
    BatchDetails,
    configure_batch_watch,
    end_batch,
    load_batch,
    load_batches,
    remove_batch,
    start_batch,
)
from teaapp.storage.schema import get_utc_now
from teaapp.tasks.service import load_task_overview
from tests.photos import encode_with_capture_time, make_jpeg, make_scene, write_file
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
from tests.web.client import ApiClient

CHINA_TIME_ZONE = timezone(timedelta(hours=8))
CHINESE_PHONE = PHONE | {"color_scheme": "dark", "locale": "zh-CN", "timezone_id": "Asia/Shanghai"}
INSTALL_SPIES = """() => {
    window.spies = { toneCount: 0, wakeLockCount: 0 };
    const start = OscillatorNode.prototype.start;
    OscillatorNode.prototype.start = function () { spies.toneCount++; start.call(this); };
    const request = WakeLock.prototype.request;
    WakeLock.prototype.request = function (type) {
        spies.wakeLockCount++;
        return request.call(this, type);
    };
}"""
REFUSE_WAKE_LOCK = "() => { WakeLock.prototype.request = () => Promise.reject(new Error()); }"
MOCK_BUSY_CAMERA = """
    window.isCameraBusy = true;
    const getUserMedia = MediaDevices.prototype.getUserMedia;
    MediaDevices.prototype.getUserMedia = function (constraints) {
        return isCameraBusy ? Promise.reject(new Error()) : getUserMedia.call(this, constraints);
    };
"""
SKIP_TEN_MINUTES = """() => {
    const now = performance.now.bind(performance);
    performance.now = () => now() + 600000;
}"""
CAMERA_TRACK = "document.querySelector('#watch-preview video').srcObject.getTracks()[0]"


@pytest.fixture(scope="module")
def camera_video():
    return b"".join(make_jpeg(seed, 4, "several") for seed in range(17))


@pytest.fixture(autouse=True)
def delete_batches(app_workspace):
    for batch in load_batches(app_workspace, "stage"):
        remove_batch(app_workspace, batch.id)


@pytest.fixture
def create_batch(app_workspace):
    def create(name="night", **details):
        return start_batch(app_workspace, "stage", BatchDetails(name, **details))

    return create


@pytest.fixture
def open_batch(open_app):
    def open_page(batch, **options):
        page = open_app(page="batch", route={"batch": batch.id}, **options)
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    return open_page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def load_event_kinds(workspace, batch):
    return [event.kind for event in load_log_entries(workspace, batch.id)]


def test_new_batch_sounds_its_timer_on_a_phone_in_chinese(open_app):
    page = open_app(page="batch", **CHINESE_PHONE)
    page.evaluate(INSTALL_SPIES)
    started_at = datetime.now(CHINA_TIME_ZONE) - timedelta(hours=7)
    page.get_by_role("button", name="新建批次").press("Enter")
    page.keyboard.type("春茶 <b>1</b>")
    page.fill("#new-batch [name=start]", f"{started_at:%Y-%m-%dT%H:%M}")
    fields = page.locator("#new-batch .round input")
    assert [field.input_value() for field in fields.all()] == ["3", "50", "7", "180", "15", "420"]
    fields.first.fill("0.05")
    fields.first.press("Enter")

    click_button(page, "开始第 1 次摇青")
    expect(page.locator("#alarm")).to_contain_text("春茶 <b>1</b>：摇青结束")
    page.wait_for_function("spies.toneCount > 1 && spies.wakeLockCount > 0")
    click_button(page, "我醒了")
    click_button(page, "开始第 1 次晾青")
    expect(page.locator("#countdown")).to_have_text(re.compile(r"0:(50|49):\d\d"))
    expect(page.locator("#view")).to_contain_text(f"{started_at:%Y-%m-%d %H:%M}")
    expect(page.locator("#next-step")).to_be_in_viewport(ratio=1)


def test_photos_are_labelled_from_a_stage_mark(create_batch, open_batch, app_workspace, tmp_path):
    started_at = datetime.now(CHINA_TIME_ZONE) - timedelta(hours=7)
    batch = create_batch(started_at=started_at)
    log_step(app_workspace, batch.id, "shake")
    page = open_batch(batch, **CHINESE_PHONE)
    times = {"early": started_at + timedelta(hours=6), "yesterday": started_at - timedelta(days=1)}
    paths = [
        write_file(tmp_path / f"{name}.jpg", encode_with_capture_time(make_scene(1, 3).photo, time))
        for name, time in times.items()
    ]
    page.set_input_files("#files", paths)
    expect(page.locator("#outcome")).to_contain_text("yesterday.jpg：它的时间是")
    expect(page.locator("#batch-photos li")).to_contain_text(f"{times['early']:%H:%M}")

    for seed in (101, 102):
        path = write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, 4))
        add_batch_photo(app_workspace, "stage", batch, path, path.name)
    click_button(page, "第 4 阶段")
    expect(page.locator("#batch-status h2")).to_have_text("第 4 阶段?")
    expect(page.locator("#proposals label b")).to_have_text(["第 3 阶段", "第 4 阶段", "第 4 阶段"])
    page.locator("#proposals input").last.uncheck()
    click_button(page, "确认这些标注")
    expect(page.locator("#browning-chart .point")).to_have_count(2)
    expect(page.locator("#proposals")).to_have_count(0)
    class_counts = load_task_overview(app_workspace, "stage").class_counts
    assert (class_counts["3"], class_counts["4"]) == (1, 1)
    expect(page.locator("#browned-area-chart")).to_contain_text("红边")
    expect(page.locator("#stages-chart")).to_contain_text("摇青")
    assert fits_viewport(page)
    assert not re.search("[A-Za-z]{4}", page.inner_text("#view").replace(batch.name, ""))


def test_ended_batch_is_reported_and_compared_with_the_next(
    create_batch, open_batch, app_workspace
):
    batch = create_batch("春茶 <b>1</b>")
    mark_stage(app_workspace, batch.id, "4")
    page = open_batch(batch, **CHINESE_PHONE)
    click_button(page, "结束批次")
    expect(page.locator("#batch-controls")).to_be_hidden()
    with page.expect_download() as download:
        click_button(page, "报告")
    report = download.value.path().read_text("utf-8")
    assert "春茶 &lt;b&gt;1" in report and "进入第 4 阶段" in report and "<script" not in report

    click_button(page, "新建批次")
    page.keyboard.type("第二批\n")
    expect(page.locator("#stages-chart")).to_contain_text("以往批次")


def test_log_and_end_time_can_be_corrected(create_batch, open_batch, app_workspace):
    started_at = datetime(2026, 5, 3, 18, tzinfo=CHINA_TIME_ZONE)
    batch = create_batch(started_at=started_at)
    for minutes in (0, 53):
        log_step(app_workspace, batch.id, "shake", "", started_at + timedelta(minutes=minutes))
    mark_stage(app_workspace, batch.id, "4", "", started_at + timedelta(hours=7))
    end_batch(app_workspace, batch.id)
    page = open_batch(batch, **PHONE, timezone_id="America/Lima")
    expect(page.locator("#batch-log summary")).to_have_text("The log (3)")
    page.click("#batch-log summary")
    entries = page.locator(".log-entry:not(.deleted) > span")
    for title, time, index in [("Cooling", "18:03", 2), ("Stage 3 began", "22:00", 1)]:
        page.select_option("#insert-event select", label=title)
        page.fill("#insert-event input", f"2026-05-03T{time}")
        page.click("#insert-event button")
        expect(entries.nth(index)).to_have_text(title)

    page.locator("[data-action=deleteBatchEvent]").nth(2).dblclick(delay=100)
    expect(entries).to_have_text(["Stage 4 began", "Stage 3 began", "Cooling", "Shake"])
    assert fits_viewport(page)
    click_button(page, "Undo")
    expect(entries).to_have_text(["Stage 4 began", "Stage 3 began", "Shake", "Cooling", "Shake"])

    click_button(page, "Edit")
    page.fill("#edit-batch [name=end]", "2026-05-04T01:30")
    page.click("#edit-batch .main")
    expect(page.locator("#batch-status h2")).to_have_text("Stage 4?")


def test_double_tap_on_a_slow_network_has_one_effect(open_app, app_workspace):
    page = open_app(page="batch")
    click_button(page, "Start a batch")
    page.keyboard.type("night")
    with add_latency(page):
        double_tap(page.locator("#new-batch .main"))
        expect(page.locator("#next-step")).to_have_text("Begin shake 1")
        double_tap(page.locator("#next-step"))
        expect(page.locator("#next-step")).to_have_text("Begin cooling 1")
        double_tap(page.locator("#mark-2"))
        expect(page.locator("#mark-2")).to_have_attribute("aria-pressed", "true")
    (batch,) = load_batches(app_workspace, "stage")
    assert load_event_kinds(app_workspace, batch) == ["shake", "stage"]


def test_reload_and_back_keep_the_batch_in_use(create_batch, open_app, app_workspace):
    older_batch = create_batch("older", started_at=datetime.now(UTC) - timedelta(hours=1))
    newer_batch = create_batch("newer")
    page = open_app(page="batch")
    assert get_route(page)["batch"] == str(newer_batch.id)
    with add_latency(page):
        page.select_option("#batch", str(older_batch.id))
        expect(page.locator("#view")).to_contain_text("Loading the batch")
        assert not page.is_visible("#next-step")
    wait_until_rendered(page)
    page.reload()
    click_button(page, "Begin shake 1")
    expect(page.locator("#next-step")).to_have_text("Begin cooling 1")
    assert load_event_kinds(app_workspace, older_batch) == ["shake"]
    assert load_event_kinds(app_workspace, newer_batch) == []

    page.go_back()
    expect(page.locator("#batch")).to_have_value(str(newer_batch.id))
    page.go_forward()
    open_tab(page, "read")
    open_tab(page, "batch")
    expect(page.locator("#batch")).to_have_value(str(older_batch.id))


def test_deleted_batch_is_reported_and_not_substituted(create_batch, open_batch, app_workspace):
    deleted_batch = create_batch("deleted")
    other_batch = create_batch("other")
    remove_batch(app_workspace, deleted_batch.id)
    page = open_batch(deleted_batch)
    expect(page.locator("#view h1")).to_have_text("This batch does not exist")
    click_button(page, "Show the other batches")
    expect(page.locator("#batch")).to_have_value(str(other_batch.id))


def test_simulated_batch_has_an_address_and_no_controls(create_batch, open_app):
    create_batch()
    page = open_app(page="batch", route={"batch": "simulated"})
    expect(page.locator("#simulated")).to_be_visible()
    expect(page.locator("#batch-photos li")).to_have_count(9)
    expect(page.locator("#batch-controls")).to_have_count(0)
    click_button(page, "The batch night is running. Open it.")
    expect(page.locator("#batch-controls")).to_be_visible()


def test_step_logged_offline_keeps_the_time_of_the_tap(create_batch, open_batch, app_workspace):
    batch = create_batch()
    page = open_batch(batch)
    with cut_network(page):
        page.click("#next-step")
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        page.evaluate(SKIP_TEN_MINUTES)
        expect(page.locator("#next-step")).to_have_text("Begin shake 1")
    expect(page.locator("#next-step")).to_have_text("Begin cooling 1")
    (event,) = load_log_entries(app_workspace, batch.id)
    assert timedelta(minutes=10) <= get_utc_now() - event.occurred_at < timedelta(minutes=15)
    expect(page.locator("#alarm")).to_contain_text("The shaking is over")
    page.keyboard.press("Enter")

    drop_next_response(page, "**/steps/*")
    page.click("#next-step")
    expect(page.locator("#next-step")).to_have_text("Begin shake 2")
    assert load_event_kinds(app_workspace, batch) == ["shake", "rest"]


def test_request_age_backdates_a_new_batch_a_step_and_a_mark(address, app_workspace):
    expected_time = get_utc_now() - timedelta(hours=1)
    with ApiClient(address, headers={"Request-Age": "3600"}) as client:
        body = {"name": "night", "utc_offset_minutes": 480}
        batch_id = client.call("POST", "batches", json=body).json()["batch_id"]
        client.call("PUT", f"batches/{batch_id}/steps/0", json={}).raise_for_status()
        client.call("POST", f"batches/{batch_id}/marks", json={"stage": "2"}).raise_for_status()
    step, mark = load_log_entries(app_workspace, batch_id)
    for time in (
        load_batch(app_workspace, batch_id).started_at,
        step.occurred_at,
        mark.occurred_at,
    ):
        assert abs(time - expected_time) < timedelta(minutes=1)


def test_alarm_sounds_when_the_server_stays_unreachable(create_batch, open_app):
    create_batch()
    page = open_app()
    page.evaluate(INSTALL_SPIES)
    page.evaluate(REFUSE_WAKE_LOCK)
    page.clock.install()
    open_tab(page, "batch")
    expect(page.locator("#alarms-toggle")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#wake-lock-notice")).to_contain_text("will not keep the screen on")
    page.context.set_offline(True)
    page.clock.fast_forward("00:15")  # past the next poll
    expect(page.locator("#offline")).to_be_visible()
    page.clock.fast_forward("01:10")
    expect(page.locator("#alarm")).to_contain_text("The app does not answer")
    page.wait_for_function("spies.toneCount > 1")
    page.context.set_offline(False)
    expect(page.locator("#alarm")).to_be_hidden()


def test_first_tap_on_the_sound_notice_enables_sound(create_batch, open_batch):
    page = open_batch(create_batch())
    page.evaluate(INSTALL_SPIES)
    page.click("#sound-notice")
    page.wait_for_function("spies.toneCount === 1")
    expect(page.locator("#sound-notice")).to_be_hidden()


def test_watch_mode_survives_a_reload_and_reports_dark_photos(create_batch, open_batch):
    page = open_batch(create_batch(), **CHINESE_PHONE, permissions=["camera"])
    photos = page.locator("#batch-photos li")
    click_button(page, "自动值守")
    page.fill("#watch-setup [name=minutes]", "0.05")
    click_button(page, "开始值守")
    expect(photos.nth(1)).to_be_visible()
    page.reload()
    expect(page.locator("#watch-preview video")).to_be_visible()
    expect(page.locator("#camera-on")).to_be_visible()
    expect(photos.nth(photos.count())).to_be_visible()
    page.evaluate(f"{CAMERA_TRACK}.enabled = false")  # black frames
    expect(page.locator("#alarm")).to_contain_text("收不到可用的照片")
    page.keyboard.press("Enter")
    click_button(page, "停止值守")
    expect(page.locator("#watch-preview")).to_be_hidden()


def test_watch_mode_shows_as_on_only_while_the_camera_runs(create_batch, open_batch, app_workspace):
    batch = create_batch()
    configure_batch_watch(app_workspace, batch.id, 10)  # as a tab that has been closed leaves it
    page = open_batch(batch, permissions=["camera"])
    expect(page.locator("#camera-off")).to_contain_text("This device is not taking photos")
    expect(page.locator("#camera-on")).to_be_hidden()
    click_button(page, "Resume with this camera")
    expect(page.locator("#camera-on")).to_be_visible()
    expect(page.locator("#batch-photos li")).to_have_count(1)

    page.evaluate(f"{CAMERA_TRACK}.stop()")
    expect(page.locator("#camera-off")).to_be_visible()
    expect(page.locator("#watch-preview")).to_be_hidden()

    page.add_init_script(MOCK_BUSY_CAMERA)
    page.reload()
    expect(page.locator("#watch-interrupted")).to_be_visible()
    expect(page.locator("#camera-off")).to_be_visible()
    page.evaluate("isCameraBusy = false")
    page.click("#watch-interrupted")
    expect(page.locator("#camera-on")).to_be_visible()
    expect(page.locator("#watch-interrupted")).to_be_hidden()


def test_directory_watch_shows_as_on_only_while_the_directory_exists(
    create_batch, address, tmp_path
):
    path = f"batches/{create_batch().id}"
    directory = tmp_path / "camera"
    directory.mkdir()
    with ApiClient(address) as client:
        body = {"interval_minutes": 10, "directory": f'"{directory}"'}
        client.call("PUT", f"{path}/watch", json=body).raise_for_status()
        assert "Watch mode is on" in client.call("GET", path).json()["html"]
        directory.rmdir()
        html = client.call("GET", path).json()["html"]
    assert "Watch mode is on" not in html and "cannot find its folder" in html
