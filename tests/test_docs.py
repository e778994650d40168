"""The manual's examples run, and what it names exists."""

import io
import os
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer

from teaapp.cli.main import app
from teaapp.i18n.translation import load_catalog
from tests.hub import run_fake_hub
from tests.photos import make_jpeg, write_class_directories, write_file
from tests.processes import REPOSITORY_ROOT, start_process, start_server

PAGES = {
    path.name: path
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
SLOW_COMMANDS = ("build", "study")  # only parsed here: tests/recipes and tests/studies run them
ADDRESS = "http://127.0.0.1:7860/"


def resolve_command(words):
    command = typer.main.get_command(app)
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@pytest.fixture
def run_example(teaapp, tmp_path, monkeypatch, request):
    """Runs examples, in a directory with the files that they name."""
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "photos", {"light": 1, "medium": 4, "dark": 6}, 3)
    for name in ("leaf.jpg", "new/a.jpg", "labelled/healthy/a.jpg"):
        write_file(tmp_path / name, make_jpeg(1, 1, "leaf"))
    # In a process of its own, which releases SQLite before a page moves to PostgreSQL.
    import_arguments = ("-m", "teaapp", "import", "--task", "disease", tmp_path / "labelled")
    with start_process(os.environ["TEAAPP_HOME"], *import_arguments) as process:
        assert process.wait() == 0
    substitutes = {
        "TEAAPP_DATABASE_URL": lambda: request.getfixturevalue("postgres")(),
        "TEAAPP_HOME": lambda: os.environ["TEAAPP_HOME"],
    }

    def run_shell_line(words):
        workspace = os.environ["TEAAPP_HOME"]
        if words[0] == "export":
            name = words[1].partition("=")[0]
            monkeypatch.setenv(name, substitutes[name]())
        elif "teaapp" not in words:
            return  # installing, benchmarks and the tests themselves
        elif words[0] != "teaapp":
            with monkeypatch.context() as patch:
                patch.setenv(*words[0].split("="))
                run_shell_line(words[1:])
        elif words[1] == "serve":
            stack.enter_context(start_server(workspace, ("-m", *words)))
        elif words[1] == "worker":
            assert stack.enter_context(start_process(workspace, "-m", *words)).stdout.readline()
        elif words[1] in SLOW_COMMANDS:
            command, rest = resolve_command(words[1:])
            assert command.make_context(words[1], rest).params["output_directory"]
        else:
            monkeypatch.setattr("sys.stdin", io.StringIO("a long password\n"))
            assert teaapp(*words[1:]).stdout

    def run_block(language, text):
        if language == "sh":
            for line in text.splitlines():
                run_shell_line(shlex.split(line, comments=True))
            return
        if "model.onnx" in text:
            teaapp("model", "export", "--task", "disease", "model.onnx")
        if ADDRESS in text:
            _, address = stack.enter_context(start_server(os.environ["TEAAPP_HOME"]))
            text = text.replace(ADDRESS, address)
        exec(text, {})

    with ExitStack() as stack, run_fake_hub(monkeypatch):
        yield run_block


@pytest.mark.parametrize(
    "page",
    [
        name
        for name, text in TEXTS.items()
        if any(re.search("^teaapp ", code, re.M) for _, code in BLOCK.findall(text))
    ],
)
def test_a_pages_examples_run(run_example, page):
    for language, text in BLOCK.findall(TEXTS[page]):
        run_example(language, text)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_options_in_its_sentences_exist(page):
    for line in re.findall(r"`teaapp ([^`]+)`", BLOCK.sub("", TEXTS[page])):
        words = re.findall(r"[\w-]+", line)
        command, rest = resolve_command(words)
        options = {"--help", *(name for option in command.params for name in option.opts)}
        assert rest != words or words == ["--help"], line
        if not hasattr(command, "commands"):
            assert {word for word in rest if word.startswith("--")} <= options, line


def test_every_command_is_in_the_reference():
    for name in typer.main.get_command(app).commands:
        assert re.search(rf"`(teaapp )?{name}\b", TEXTS["commands.md"]), name


def test_the_changelog_begins_with_this_version(teaapp):
    assert (
        (REPOSITORY_ROOT / "CHANGELOG.md")
        .read_text("utf-8")
        .startswith(f"# Changelog\n\n## {teaapp('--version').stdout}")
    )


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        assert (PAGES[page].parent / (file or page)).is_file(), file
        if anchor:
            titles = re.findall(r"^#+ (.+)", TEXTS[Path(file or page).name].lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], anchor


@pytest.mark.parametrize("guide", ["tea-master", "extension-agent"])
def test_a_guide_calls_buttons_what_the_page_does(guide):
    sentences = load_catalog("zh")
    for suffix, known in {".md": sentences.keys(), ".zh.md": sentences.values()}.items():
        assert set(re.findall(r"\*\*(.+?)\*\*", TEXTS[guide + suffix])) <= set(known)
