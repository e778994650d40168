"""Safe families and all eleven disease classes on Read, Label and Survey, on a phone."""

from datetime import date

import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.surveys import service as survey_service
from tests.photos import make_jpeg, make_noise_photo, write_file
from tests.stand_in_model import (
    DISEASE_CLASSES,
    FORMAT_5_DISEASE_CLASSES,
    TWO_BLIGHTS,
    activate_stand_in_model,
)
from tests.web.browser import fits_viewport
from tests.web.labelling import TOUCH_PHONE, press_editor_key, wait_for_editor_photo
from tests.web.test_read_page import add_photos, assert_in_first_screen


@pytest.fixture
def two_blights(address, app_workspace, teaapp, monkeypatch):
    """Activates a model that is sure of the fungal family only. Earlier labels start no fit."""
    monkeypatch.setenv("TEAAPP_HOME", str(app_workspace.directory))
    version = activate_stand_in_model(app_workspace, TWO_BLIGHTS, FORMAT_5_DISEASE_CLASSES)
    teaapp("model", "use", "--task", "disease", version)


def test_predict_endpoint_returns_the_family(two_blights, address, tmp_path):
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    client = Client(address, verbose=False, download_files=False)
    fields, *_ = client.predict(handle_file(path), "disease", api_name="/predict")
    assert (fields["status"], fields["label"], fields["family"]) == ("unsure", None, "fungal")


def test_read_offers_a_safe_familys_two_classes_in_the_first_screen(two_blights, open_app):
    page = open_app("disease", **TOUCH_PHONE)
    add_photos(page, {"a.jpg": make_jpeg(1, 5, "leaf"), "b.jpg": make_jpeg(2, 5, "leaf")})
    expect(page.locator("#strip img")).to_have_count(2)
    expect(page.locator(".answer h2")).to_have_text(
        "A fungal leaf spot or blight, probably one of these two"
    )
    candidates = ["Brown blight", "Grey blight"]
    expect(page.locator(".probabilities span")).to_have_text(candidates)
    expect(page.locator("#labels .suggested b")).to_have_text(candidates)
    expect(page.locator("#labels [data-label]")).to_have_count(len(DISEASE_CLASSES))
    assert_in_first_screen(page, ".answer, #labels [data-label]")
    expect(page.locator("#diagnosis .family-advice")).to_contain_text("clean the shears")
    expect(page.locator("#diagnosis h2")).to_contain_text(["A fungal", *candidates])
    assert fits_viewport(page)
    page.tap('#labels .suggested[data-label="gray_blight"]')
    expect(page.locator(".history")).to_contain_text("Saved: Grey blight")
    expect(page.locator("#diagnosis h2")).to_have_text(["Grey blight Pestalotiopsis theae"])


def test_survey_counts_a_family_leaf_and_one_tap_sets_its_class(
    two_blights, open_app, app_workspace, tmp_path
):
    details = survey_service.VisitDetails("East", date(2026, 5, 4), "random")
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(3, 5, "leaf"))
    visit, _ = survey_service.import_survey_photos(app_workspace, details, [path], 1, print)
    page = open_app("disease", "survey", {"visit": visit.id}, **TOUCH_PHONE)
    expect(page.locator("#incidence")).to_contain_text("100%")
    expect(page.locator("#check-leaves")).to_have_count(0)
    family_filter = page.get_by_role("button", name="A fungal leaf spot or blight (1)")
    family_filter.tap()
    expect(family_filter).to_have_attribute("aria-pressed", "true")
    page.tap("#leaf-grid .photo-button")
    expect(page.locator("#leaf .suggested b")).to_have_text(["Brown blight", "Grey blight"])
    expect(page.locator("#leaf [data-label]")).to_have_count(len(DISEASE_CLASSES))
    expect(page.locator("#leaf [data-label]").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#leaf .family-advice")).to_be_visible()
    expect(page.locator("#grade")).to_be_visible()
    assert fits_viewport(page)
    page.tap('#leaf [data-label="red_spider"]')  # which this model lacks
    expect(page.locator("#leaf")).to_contain_text("fine webbing")
    page.tap("#close-leaf")
    expect(page.locator("#counts td").first).to_have_text("Red spider mite")


def test_label_has_a_key_and_a_button_in_the_first_screen_for_each_class(
    open_app, app_workspace, tmp_path
):
    for seed in range(3):
        write_file(tmp_path / "in" / f"{seed}.jpg", make_noise_photo(seed))
    import_photos(app_workspace, "disease", tmp_path / "in", ImportOptions(unlabelled=True))
    page = open_app("disease", "label", {"queue": "oldest"}, **TOUCH_PHONE)
    wait_for_editor_photo(page)
    expect(page.locator(".editor-classes [data-key]")).to_have_count(len(DISEASE_CLASSES))
    assert_in_first_screen(page, ".editor-controls button")
    for key, title in (("0", "Green mirid bug"), ("q", "Red spider mite")):
        press_editor_key(page, key)
        expect(page.locator("#save-status")).to_contain_text(f"Saved: {title}")
