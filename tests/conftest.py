import gc
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from teaapp.allocator import exclude_imports_from_collection
from teaapp.cli.main import main
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.storage.workspace import Workspace
from tests.photos import make_noise_photo, write_file
from tests.postgres import start_postgres

# These run first, so that no worker is left alone with a long file at the end.
SLOWEST_PATHS = (
    "tests/test_real_photos",
    "tests/faults",
    "tests/recipes",
    "tests/web",
    "tests/cli",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


os.environ.pop("TEAAPP_DATABASE_URL", None)
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "nice"):
    # Fine-tunes run at the lowest priority, and would starve beside another worker's test.
    os.nice(19)
    # Each worker has one core. Threads beyond that spin while they wait for one another.
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with exclude_imports_from_collection():
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in SLOWEST_PATHS])


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as make_database:
        yield make_database


@pytest.fixture
def database(request, monkeypatch):
    """SQLite, unless a test asks for "postgresql"."""
    if getattr(request, "param", "sqlite") == "postgresql":
        monkeypatch.setenv("TEAAPP_DATABASE_URL", request.getfixturevalue("postgres")())


def pytest_generate_tests(metafunc):
    is_parametrized = any(
        "database" in m.args[0] for m in metafunc.definition.iter_markers("parametrize")
    )
    if metafunc.definition.get_closest_marker("all_databases") and not is_parametrized:
        metafunc.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, database):
    """No test can reach the real data directory."""
    monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "home"))
    return Workspace()


@pytest.fixture(scope="session")
def real_photos():
    if not os.environ.get("TEAAPP_TEST_PHOTOS"):
        pytest.skip("TEAAPP_TEST_PHOTOS does not name the folder of real photos")
    return Path(os.environ["TEAAPP_TEST_PHOTOS"]).resolve(strict=True)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def teaapp(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as raised:
            main(list(map(str, arguments)))
        result = CommandResult(raised.value.code, *capsys.readouterr())
        assert result.exit_code == status, result
        return result

    handler = signal.getsignal(signal.SIGTERM)
    yield run_command
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def stored_photos(workspace, tmp_path):
    """Six unlabelled photos of `stage`, with the ids 1 to 6."""
    for seed in range(6):
        write_file(tmp_path / "in" / f"{seed + 1}.jpg", make_noise_photo(seed))
    import_photos(
        workspace, "stage", tmp_path / "in", ImportOptions(unlabelled=True, group="night")
    )
    return tmp_path / "in"
