import json
import subprocess
import sys

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.deploy import list_space_files
from teaapp.tasks.service import find_active_model
from tests.photos import write_class_directories
from tests.processes import REPOSITORY_ROOT, start_process, start_server, wait_until
from tests.web.client import ApiClient


def test_the_wheel_runs_from_another_directory_offline(workspace, tmp_path):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, REPOSITORY_ROOT]
    subprocess.run(install, check=True, capture_output=True)
    installed = sorted(site.rglob("*"))
    options = {"cwd": tmp_path, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}

    origin = "import teaapp; print(teaapp.__file__)"
    with start_process(workspace.directory, "-c", origin, **options) as process:
        assert process.stdout.read().startswith(str(site))

    listing = "from teaapp.deploy import list_space_files; print(*sorted(list_space_files()))"
    with start_process(workspace.directory, "-c", listing, **options) as process:
        assert process.stdout.read().split() == sorted(list_space_files())

    examples = site / "teaapp" / "bundled" / "assets" / "examples"
    for task in ("stage", "disease"):
        command = ("-m", "teaapp", "predict", "--task", task, "--json", examples)
        with start_process(workspace.directory, *command, **options) as process:
            assert [json.loads(line)["leaf_share"] > 0 for line in process.stdout] == [True] * 6

    import_photos(
        workspace,
        "disease",
        write_class_directories(tmp_path / "in", {"healthy": 1}, 1),
        ImportOptions(),
    )
    with start_server(workspace.directory, ("-m", "teaapp", "serve"), **options) as (_, address):
        client = ApiClient(address, headers={"accept-language": "zh"})
        page = client.call("GET", "shell").json()["html"]
        assert "做青" in page and "simulated-stage-6.jpg" in page

        assert client.get("app/js/main.js").is_success
        wait_until(lambda: find_active_model(workspace, "disease").card.base_version)
    assert sorted(site.rglob("*")) == installed  # nothing is written into the package
