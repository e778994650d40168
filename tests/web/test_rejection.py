"""A rejected photo gets no figure, heat map or disease card, wherever it is read."""

import numpy as np
import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect

from teaapp.inference.abstention import check_abstention
from teaapp.inference.pipeline import run_inference
from teaapp.surveys import service as survey_service
from teaapp.tasks.service import require_active_model
from tests.photos import encode_test_image, make_jpeg, make_scene, write_file
from tests.web.client import ApiClient


@pytest.fixture(scope="module")
def rejected_path(app_workspace, tmp_path_factory):
    """Stripes in the outline of a leaf: it has masks and browning, but is out of distribution."""
    scene = make_scene(layout="leaf")
    rows, columns = np.indices(scene.leaf_mask.shape) // 24
    stripes = np.uint8([[30, 150, 40], [170, 60, 20], [20, 40, 160]])[(rows + columns) % 3]
    data = encode_test_image(np.where(scene.leaf_mask[..., None], stripes, scene.photo))
    result = run_inference(require_active_model(app_workspace, "disease"), data)
    assert check_abstention(result)[0] == "rejected"
    assert result.preprocessed.browning.affected_fraction > 0
    return write_file(tmp_path_factory.mktemp("rejected") / "stripes.jpg", data)


def test_commands_give_no_measurement_and_no_heat_map(teaapp, rejected_path, tmp_path):
    (line,) = teaapp("predict", "--task", "disease", rejected_path, "--json").json_lines
    assert (line["status"], line["leaf_share"], line["affected_share"]) == ("rejected", None, None)
    command = ("explain", "--task", "disease", rejected_path, "--out", tmp_path / "out")
    assert line["message"] in teaapp(*command, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_survey_gives_no_measurement_heat_map_or_disease_card(
    teaapp, address, app_workspace, rejected_path, monkeypatch
):
    monkeypatch.setenv("TEAAPP_HOME", str(app_workspace.directory))
    command = ("survey", "add", "East", rejected_path, "--sampling", "random", "--json")
    assert teaapp(*command).json_lines[0]["unmeasured"] == ["stripes.jpg"]
    visit_id = survey_service.load_visits(app_workspace)[0].id
    (leaf,) = survey_service.load_survey_summary(app_workspace, visit_id).leaves
    path = f"visits/{visit_id}/leaves/{leaf.photos[0].source_id}"
    html = ApiClient(address).call("GET", path, "disease").json()["html"]
    assert "Heat map" not in html
    assert "Your confirmed photos" not in html  # the heading that every disease card has


def test_endpoint_keeps_its_outputs_without_a_heat_map(address, rejected_path):
    client = Client(address, verbose=False, download_files=False, analytics_enabled=False)
    fields, *masks, heatmap = client.predict(
        handle_file(rejected_path), "disease", api_name="/predict"
    )
    client.close()
    assert (fields["affected_share"], heatmap) == (None, None)
    assert len(masks) == 6 and all(masks)


def test_read_page_shows_only_the_reason(open_app, rejected_path, tmp_path):
    page = open_app("disease")
    page.set_input_files("#files", write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf")))
    expect(page.locator(".figures")).to_be_visible()
    page.set_input_files("#files", rejected_path)
    expect(page.locator(".answer.rejected")).to_be_visible()
    for selector in (".figures", "#heatmap", "#heatmap-controls", "#diagnosis"):
        expect(page.locator(selector)).to_be_hidden()
    expect(page.locator("#measurements")).not_to_contain_text("%")
