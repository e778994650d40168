import pytest

from teaapp import hub_client
from teaapp.deploy import list_space_files
from tests.hub import run_fake_hub


@pytest.fixture
def hub(monkeypatch):
    with run_fake_hub(monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize(
    ("allowed", "expected"), [(None, "cpu-basic"), ({"zero-a10g"}, "zero-a10g")]
)
def test_a_space_gets_hardware_that_the_plan_covers(teaapp, hub, allowed, expected):
    hub.allowed_hardware = allowed
    teaapp("deploy", "team/tea")
    space = hub["team/tea"]
    assert space["hardware"] == expected and space["files"].keys() == list_space_files().keys()
    assert max(space["commit_sizes"]) < 100
    assert "app.py" in list(space["files"])[-space["commit_sizes"][-1] :]


def test_status_402_names_the_plan_and_not_the_token(teaapp, hub):
    hub.allowed_hardware = set()
    error = teaapp("deploy", "team/tea", status=1).stderr
    assert "plan or quota" in error and "requires a subscription" in error
    assert "HF_TOKEN" not in error


@pytest.mark.parametrize(
    "command", ["deploy", "model push --task stage", "model pull --task stage"]
)
def test_a_stalled_hub_times_out(teaapp, hub, monkeypatch, command):
    monkeypatch.setattr(hub_client, "TIMEOUT_SECONDS", 0.2)
    hub.responding.clear()
    assert "timed out" in teaapp(*command.split(), "team/tea", status=1).stderr
