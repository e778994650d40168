from datetime import datetime

import pytest

from teaapp import paths
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import ModelFiles
from teaapp.storage.repositories import versions
from teaapp.storage.repositories.versions import (
    MAX_KEPT_VERSIONS,
    TrainingRecord,
    insert_version,
    prune_versions,
)
from teaapp.tasks.service import load_task
from teaapp.vision.config import DEFAULT_MASK_CONFIG
from tests.photos import write_file

pytestmark = pytest.mark.all_databases


def test_pruning_keeps_the_active_and_newest_versions_and_their_networks(workspace):
    task = load_task(workspace, "disease")
    history = [("pruned", "promoted", "pruned-net"), ("older", "promoted", "active-net")]
    history += [("first", "promoted", "net-1"), ("second", "promoted", "net-2")]
    history += [("active", "promoted", "active-net")]
    history += [(f"v{index}", "declined", None) for index in range(MAX_KEPT_VERSIONS)]
    for version, promotion_status, network in history:
        for name in filter(None, (version, network, "shipped")):
            write_file(workspace.model_directory / f"{name}.safetensors", b"weights")
        with workspace.begin_write() as connection:
            record = TrainingRecord(network_version=network)
            insert_version(connection, task, version, promotion_status, Message(""), record)
    prune_versions(workspace, "disease")
    expected = {
        "active",
        "active-net",
        "shipped",
        *(f"v{index}" for index in range(MAX_KEPT_VERSIONS)),
    }
    expected |= {"first", "net-1", "second", "net-2"}  # the last on each recent network
    assert {path.stem for path in workspace.model_directory.iterdir()} == expected
    assert load_task(workspace, "disease").active_version == "active"


@pytest.mark.parametrize("name", ["disease", "finder", "imagenet", "stage"])
def test_a_shipped_card_holds_the_default_thresholds(name):
    """A new task takes its thresholds from the card of the network that it starts from."""
    card = ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, name).load_card()
    assert card.preprocessing.mask_config == DEFAULT_MASK_CONFIG


def test_versions_keep_their_order_when_the_clock_is_set_back(workspace, monkeypatch):
    task = load_task(workspace, "disease")
    for version, year in (("older", 2040), ("newer", 2027)):
        monkeypatch.setattr(
            versions, "get_database_time", lambda _, year=year: datetime(year, 1, 1)
        )
        with workspace.begin_write() as connection:
            insert_version(connection, task, version, "promoted", Message(""), TrainingRecord())
    with workspace.begin_read() as connection:
        assert [row.version for row in versions.list_versions(connection, task)] == [
            "newer",
            "older",
        ]
