import pytest

from tests.processes import start_process

EXPECTED_VARIABLES = {
    "onnxruntime": ("ORT_DISABLE_TELEMETRY", "1"),
    "huggingface_hub": ("HF_HUB_DISABLE_TELEMETRY", "1"),
    "gradio": ("GRADIO_ANALYTICS_ENABLED", "False"),
}
# Exits before the library loads, so that a failing test sends nothing either.
PROBE_SCRIPT = """
import importlib, os, sys
module, library, variable = sys.argv[1:]
del os.environ[variable]
def report_import(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == library:
        print(os.environ.get(variable), flush=True)
        os._exit(0)
sys.addaudithook(report_import)
importlib.import_module(module)
__import__(library)
"""


@pytest.mark.parametrize(
    ("module", "library"),
    [
        ("app", "onnxruntime"),
        ("teaapp.jobs.__main__", "onnxruntime"),
        ("teaapp.models.hub", "huggingface_hub"),
        ("teaapp.web.server", "gradio"),
    ],
)
def test_telemetry_is_disabled_before_the_library_is_imported(workspace, module, library):
    variable, expected = EXPECTED_VARIABLES[library]
    with start_process(
        workspace.directory, "-c", PROBE_SCRIPT, module, library, variable
    ) as process:
        assert process.stdout.read().strip() == expected
