"""The Read page in a browser: answers, heat maps, masks, thresholds and labels."""

import base64
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from teaapp.i18n import codes
from teaapp.labelling.service import load_label_history
from teaapp.prediction.preview import PhotoView
from teaapp.storage.repositories.photos import compute_sha256, get_photo_path
from teaapp.tasks.service import create_task_from_text, find_active_model, load_task
from teaapp.vision.decoding import decode_photo
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import PageContext
from teaapp.web.photo_analysis import PhotoAnalysis, format_below_threshold, render_answer
from teaapp.web.uploads import UploadStore
from tests.photos import encode_test_image, make_jpeg, make_multi_leaf_image, make_scene, write_file
from tests.processes import wait_until
from tests.vision.file_variants import ENCODERS_BY_FILENAME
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

TOUCH_PHONE = PHONE | {"is_mobile": True, "has_touch": True}
MARKUP = '<img src=x onerror="throw 1">${1}'
CLEANED_STEP = '#mask-steps [data-step="cleaned"]'


def add_photos(page, photos_by_name):
    files = [
        {"name": name, "mimeType": "image/jpeg", "buffer": data}
        for name, data in photos_by_name.items()
    ]
    page.set_input_files("#files", files)


def get_image_source(page, selector):
    return page.locator(selector).first.get_attribute("src")


def decode_image(page, selector):
    data = base64.b64decode(get_image_source(page, selector).partition(",")[2])
    return decode_photo(data, long_side_px=None).pixels


def assert_image_changes(page, selector, action):
    previous_source = get_image_source(page, selector)
    action()
    expect(page.locator(selector).first).not_to_have_attribute("src", previous_source)


def assert_in_first_screen(page, selector):
    tab_bar_top = page.locator("#pages").bounding_box()["y"]
    boxes = [element.bounding_box() for element in page.locator(selector).all()]
    assert page.evaluate("scrollY") == 0
    assert max(box["y"] + box["height"] for box in boxes) <= tab_bar_top


def test_disease_answer_has_masks_and_heat_maps_and_stores_nothing(open_app, app_workspace):
    page = open_app("disease")
    photo = make_jpeg(layout="leaf")
    add_photos(page, {"leaf.jpg": photo})
    expect(page.locator(".answer .known-classes")).to_contain_text("Tea mosquito bug")
    expect(page.locator("#mask-steps li:visible")).to_have_count(7)
    leaf_fraction = decode_image(page, '#mask-steps [data-step="leaf"]').mean() / 255
    assert leaf_fraction == pytest.approx(make_scene(layout="leaf").leaf_mask.mean(), abs=0.01)
    assert not get_photo_path(app_workspace, compute_sha256(photo)).exists()

    assert_image_changes(page, "#heatmap", lambda: page.select_option("#heatmap-method", "Path"))
    assert_image_changes(
        page, "#heatmap", lambda: page.select_option("#heatmap-method", "Grad-CAM++")
    )
    other_class = "white_spot" if page.input_value("#heatmap-class") == "healthy" else "healthy"
    assert_image_changes(
        page, "#heatmap", lambda: page.select_option("#heatmap-class", other_class)
    )
    page.fill("#opacity", "0.2")
    expect(page.locator("#heatmap")).to_have_css("opacity", "0.2")


def test_only_an_empty_heat_map_has_a_note(open_app):
    page = open_app("disease")
    add_photos(page, {"leaf.jpg": make_jpeg(layout="leaf")})
    expect(page.locator("#heatmap")).to_be_visible()
    is_empty_by_class = {}
    for title in page.locator("#heatmap-class option").all_inner_texts():
        page.select_option("#heatmap-class", label=title)
        expect(page.locator("#photo-viewer[aria-busy]")).to_have_count(0)
        is_empty_by_class[title] = page.evaluate(
            """async () => {
                const image = document.querySelector("#heatmap");
                await image.decode();
                const { naturalWidth: width, naturalHeight: height } = image;
                const context = new OffscreenCanvas(width, height).getContext("2d");
                context.drawImage(image, 0, 0);
                return !context.getImageData(0, 0, width, height).data.some(Boolean);
            }"""
        )
        note = f"The heat map is empty, because no part of this photo points to {title}."
        assert page.text_content("#heatmap-note") == (note if is_empty_by_class[title] else "")
    assert set(is_empty_by_class.values()) == {True, False}


def test_low_confidence_message_gives_the_probability_and_the_threshold(
    workspace, tmp_path, monkeypatch
):
    context = PageContext(
        "en", "disease", workspace, UploadStore(tmp_path), None, AccessLevel.ADMIN, None
    )
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    view = PhotoView(path, find_active_model(workspace, "disease"))
    probabilities = {"healthy": 0.84, "anthracnose": 0.06}
    monkeypatch.setitem(vars(view.get_inference_result()), "probabilities", probabilities)
    analysis = PhotoAnalysis.from_view(context, view, path.name)
    prediction = replace(analysis.prediction, status="unsure", message=codes.LOW_CONFIDENCE)
    html = render_answer(context, replace(analysis, prediction=prediction))
    assert "Healthy is the most likely, at 84%, but the model answers only from 85%." in html
    assert "Not sure" in html and "badge" not in html
    assert format_below_threshold(0.8499, 0.85) == "84.9%"


def test_disease_answer_and_label_buttons_fit_a_phones_first_screen(open_app):
    page = open_app("disease", **TOUCH_PHONE)
    add_photos(page, {"a.jpg": make_jpeg(layout="leaf"), "b.jpg": make_jpeg(3, 6, "leaf")})
    expect(page.locator("#strip img")).to_have_count(2)
    assert_in_first_screen(page, ".sources button, .answer, #labels [data-label]")
    expect(page.locator(CLEANED_STEP)).to_be_hidden()
    page.tap("#mask-steps > summary")
    expect(page.locator(CLEANED_STEP)).to_be_visible()
    assert fits_viewport(page)


def test_correction_trains_a_model_that_reads_the_photo_again(open_app, app_workspace):
    page = open_app("disease")
    photo = make_jpeg(5, layout="leaf")
    add_photos(page, {"leaf.jpg": photo})
    shipped_version = page.get_attribute(".answer", "data-model")
    correction = "white_spot" if page.input_value("#heatmap-class") == "healthy" else "healthy"
    page.fill("#labeller", "agent")
    page.click(f'[data-label="{correction}"]')
    expect(page.locator(".history")).to_contain_text("agent")
    expect(page.locator("#model-status")).to_contain_text("new model in use")
    expect(page.locator(".answer")).not_to_have_attribute("data-model", shipped_version)
    title = page.inner_text(f'[data-label="{correction}"] b')
    expect(page.locator(".probabilities li").first).to_contain_text(title)
    active_version = find_active_model(app_workspace, "disease").card.version
    assert page.get_attribute(".answer", "data-model") == active_version
    assert get_photo_path(app_workspace, compute_sha256(photo)).read_bytes() == photo


def test_starter_model_gives_a_range_and_suggests_no_label(open_app):
    page = open_app("stage")
    page.locator(".examples button").nth(4).click()
    expect(page.locator(".answer.unsure h2")).to_have_text(re.compile(r"Stage [34] to 6\?"))
    expect(page.locator(".answer")).to_contain_text("never seen real Tieguanyin")
    expect(page.locator(".answer")).to_contain_text("five photos of each stage")
    expect(page.locator(".figures")).to_contain_text("of the leaf is browned")
    expect(page.locator('#labels :is(.suggested, [aria-pressed="true"])')).to_have_count(0)
    expect(page.locator("#model-status")).to_contain_text("of the 30 photos needed")


def test_sliders_and_presets_change_the_masks_and_can_be_saved(open_app, app_workspace):
    page = open_app("stage")
    add_photos(page, {"a.jpg": make_jpeg()})
    page.click("#thresholds summary")
    initial_mean = decode_image(page, CLEANED_STEP).mean()
    assert_image_changes(page, CLEANED_STEP, lambda: page.fill('[name="a_above"]', "140"))
    assert decode_image(page, CLEANED_STEP).mean() < initial_mean
    page.click('[data-action="saveThresholds"]')
    assert wait_until(lambda: load_task(app_workspace, "stage").mask_config).lab_a_threshold == 140
    expect(page.locator("#toast")).to_contain_text("Saved")

    assert_image_changes(page, CLEANED_STEP, lambda: page.click('[data-preset="paper"]'))
    assert decode_image(page, CLEANED_STEP).shape == make_scene().photo.shape
    page.click(CLEANED_STEP)
    width = page.locator("#zoom img").bounding_box()["width"]
    page.fill("#zoom input", "3")
    assert page.locator("#zoom img").bounding_box()["width"] == pytest.approx(3 * width, abs=2)

    page.reload()
    expect(page.locator('[name="a_above"]')).to_have_value("140")


def test_concurrent_threshold_edits_merge_and_a_conflict_is_refused(open_app, app_workspace):
    first_page, second_page = open_app("disease"), open_app("disease")
    for page, name, value in [(first_page, "a_above", "140"), (second_page, "min_area", "60")]:
        add_photos(page, {"a.jpg": make_jpeg(3, 6, "leaf")})
        page.click("#thresholds summary")
        page.fill(f'[name="{name}"]', value)
        if page is first_page:
            expect(page.locator("#figures")).to_contain_text("adjusted thresholds")
            percentage = page.locator(".figures dd").first.inner_text()
            expect(page.locator("#measurements")).to_contain_text(f": {percentage} of the leaf")
        with page.expect_response("**/api/thresholds?*") as response:
            page.click('[data-action="saveThresholds"]')
        assert response.value.ok
    mask_config = load_task(app_workspace, "disease").mask_config
    assert (mask_config.lab_a_threshold, mask_config.min_area) == (140, 60)
    expect(second_page.locator('[name="a_above"]')).to_have_value("140")

    first_page.fill('[name="min_area"]', "80")
    first_page.click('[data-action="saveThresholds"]')
    expect(first_page.locator("#toast")).to_contain_text("Someone else changed")
    expect(first_page.locator('[name="min_area"]')).to_have_value("60")


def test_invalid_files_are_named_and_the_others_are_read(open_app, tmp_path):
    page = open_app()
    files = {
        "empty.jpg": b"",
        "cut.jpg": make_jpeg()[:3000],
        "huge.jpg": make_jpeg().ljust(60_000_001),
        "手机.HEIC": ENCODERS_BY_FILENAME["turned.heic"](make_scene().photo),
        "b.jpg": make_jpeg(2),
    }
    paths = [write_file(tmp_path / name, data) for name, data in files.items()]
    page.set_input_files("#files", paths)
    expect(page.locator("#problems li")).to_contain_text(
        ["empty.jpg: The file is empty", "cut.jpg: The file is truncated", "huge.jpg: The file"]
    )
    expect(page.locator("#strip small")).to_have_text(["手机.HEIC", "b.jpg"])
    assert_image_changes(page, '[data-step="original"]', page.locator("#strip button").last.click)


def test_pasted_photo_is_read(open_app):
    page = open_app()
    page.evaluate(
        """bytes => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([new Uint8Array(bytes)], "image.png"));
            document.dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
        }""",
        list(make_jpeg()),
    )
    expect(page.locator(".answer")).to_be_visible()


def test_picked_leaf_becomes_the_selected_photo(open_app):
    page = open_app("disease")
    add_photos(page, {"pair.jpg": encode_test_image(make_multi_leaf_image(1, 2))})
    page.get_by_role("button", name="Pick one leaf").click()
    page.get_by_role("button", name="Leaf 2").click()
    expect(page.locator('#strip [aria-current="true"]')).to_contain_text("pair-leaf.jpg")


def test_webcam_photo_is_not_mirrored(open_app):
    page = open_app(permissions=["camera"])
    page.get_by_role("button", name="Take a photo").click()
    page.wait_for_function("document.querySelector('#camera video').currentTime > 0")
    page.get_by_role("button", name="Take the photo").click()
    expect(page.locator(".answer")).to_be_visible()
    green = decode_image(page, '[data-step="original"]')[..., 1]
    assert green[:, :100].mean() < 60 and green[:, -100:].mean() > 200


def test_phone_opens_its_rear_camera_and_keeps_the_photo_across_languages(open_app):
    page = open_app(locale="zh-CN", **TOUCH_PHONE)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="拍照").tap()
    assert chooser.value.element.get_attribute("capture") == "environment"
    chooser.value.set_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": make_jpeg()})
    expect(page.locator(".answer")).to_contain_text("从未见过真实的铁观音")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    buttons = page.locator("#read button:visible").all()
    assert min(button.bounding_box()["height"] for button in buttons) >= 48
    page.tap("#menu-button")
    page.get_by_role("button", name="English").tap()
    expect(page.locator(".answer")).to_contain_text("never seen real Tieguanyin")
    assert_in_first_screen(page, ".answer, #labels [data-label]")


def test_custom_task_learns_and_user_text_is_escaped(open_app, app_workspace):
    long_name = MARKUP.ljust(60, "w")
    create_task_from_text(app_workspace, MARKUP, f"green, {long_name}", ordered=False)
    page = open_app(MARKUP)
    expect(page.locator("h1")).to_have_text(MARKUP)
    add_photos(page, {f"{MARKUP}.jpg": make_jpeg(1, 1), "red.jpg": make_jpeg(1, 6)})
    expect(page.locator("#strip small")).to_have_text([f"{MARKUP}.jpg", "red.jpg"])
    expect(page.locator(".answer")).to_contain_text("No model yet")
    page.fill("#labeller", MARKUP)
    for index in range(2):
        page.locator("#strip button").nth(index).click()
        expect(page.locator("#strip button").nth(index)).to_have_attribute("aria-current", "true")
        page.locator("#labels button").nth(index).click()
        expect(page.locator(".history")).to_contain_text(MARKUP)
    expect(page.locator(".probabilities li").first).to_contain_text(long_name)
    expect(page.locator('img[src="x"]')).to_have_count(0)
    page.set_viewport_size(PHONE["viewport"])
    assert fits_viewport(page)


def test_two_browsers_keep_separate_photos_and_heat_maps(open_app):
    pages = [open_app("stage"), open_app("stage")]
    for seed, page in enumerate(pages):
        add_photos(page, {"same-name.jpg": make_jpeg(seed)})
    for page in pages:
        expect(page.locator("#strip small")).to_have_count(1)
    initial_sources = [get_image_source(page, "#heatmap") for page in pages]
    for method in ("LayerCAM", "Grad-CAM"):
        for page in pages:
            page.select_option("#heatmap-method", method)
    for page, initial_source in zip(pages, initial_sources, strict=True):
        expect(page.locator("#photo-viewer[aria-busy]")).to_have_count(0)
        assert get_image_source(page, "#heatmap") == initial_source
    assert initial_sources[0] != initial_sources[1]


def test_expired_upload_is_sent_again_and_a_label_can_be_removed(open_app, app_workspace):
    page = open_app("stage")
    add_photos(page, {"lost.jpg": make_jpeg(77)})
    expect(page.locator(".answer")).to_be_visible()
    (upload_path,) = app_workspace.cache_directory.rglob("lost.jpg")
    upload_path.unlink()
    page.click('[data-label="2"]')
    expect(page.locator("#strip b")).to_have_text("✓ Stage 2")
    page.get_by_role("button", name="Remove my label").click()
    expect(page.locator(".history li")).to_contain_text(["Saved: No label", "Before: Stage 2"])
    expect(page.locator("#strip b")).not_to_contain_text("✓")


def test_double_tap_lost_response_and_network_cut_each_save_one_label(
    open_app, app_workspace, tmp_path
):
    path = write_file(tmp_path / "shoot.jpg", make_jpeg(78))
    page = open_app("stage")
    page.set_input_files("#files", path)
    expect(page.locator(".answer")).to_be_visible()
    with add_latency(page):
        double_tap(page.locator('[data-label="1"]'))
        expect(page.locator("#strip b")).to_have_text("✓ Stage 1")

    drop_next_response(page, "**/api/read/labels?*")
    page.click('[data-label="2"]')
    expect(page.locator("#strip b")).to_have_text("✓ Stage 2")

    with cut_network(page):
        page.click('[data-label="3"]')
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        expect(page.locator('[data-label="3"]')).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#strip b")).to_have_text("✓ Stage 3")
    history = load_label_history(app_workspace, "stage", path)
    assert [event.label for event in history] == ["1", "2", "3"]


def test_back_returns_to_the_photo_and_its_label_outlasts_a_reload(open_app):
    page = open_app("stage")
    photos = {"shoot.jpg": make_jpeg(79)}
    add_photos(page, photos)
    page.click('[data-label="4"]')
    expect(page.locator("#strip b")).to_have_text("✓ Stage 4")
    open_tab(page, "models")
    page.go_back()
    expect(page.locator('[data-label="4"][aria-pressed="true"]')).to_be_visible()
    page.reload()
    wait_until_rendered(page)
    assert get_route(page) == {"task": "stage", "page": "read"}
    add_photos(page, photos)
    expect(page.locator("#strip b")).to_have_text("✓ Stage 4")


def test_unknown_example_class_and_method_are_refused(address):
    client = ApiClient(address)
    assert client.call("GET", "examples/missing.jpg").status_code == 404
    upload = {"path": client.upload(make_jpeg()).json()[0], "name": "a.jpg"}
    for options in ({"label": "7", "method": "CAM"}, {"label": "1", "method": "Path"}):
        assert client.call("POST", "read/heatmap", json=upload | options).status_code == 409
