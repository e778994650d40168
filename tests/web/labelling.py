"""Setting up tasks for the Label and Photos pages, and driving the editor."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import expect

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.labelling.queues import load_annotated_photos
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.storage.repositories.labels import get_label_histories
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import create_task_from_text, load_task
from tests.photos import make_noise_photo, write_file

MARKUP = '<img src=x onerror="throw 1">'
TOUCH_PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
_UNIQUE_NUMBERS = itertools.count()  # so that no two tasks share a name or a photo


@dataclass(frozen=True)
class SampleTask:
    """A new task in the running app's workspace, with the classes green, red and `MARKUP`."""

    workspace: Workspace
    name: str
    input_directory: Path

    @classmethod
    def create(cls, workspace, input_directory):
        name = f"task {next(_UNIQUE_NUMBERS)}"
        create_task_from_text(workspace, name, f"green,red,{MARKUP}", ordered=True)
        return cls(workspace, name, input_directory)

    def write_photos(self, count):
        seeds = itertools.islice(_UNIQUE_NUMBERS, count)
        return [write_file(self.input_directory / f"{s}.jpg", make_noise_photo(s)) for s in seeds]

    def add_photos(self, count, **options):
        """Import `count` unlabelled photos, and return the ids of all photos, oldest first."""
        self.write_photos(count)
        import_options = ImportOptions(unlabelled=True, **options)
        import_photos(self.workspace, self.name, self.input_directory, import_options)
        return [photo.item.photo_id for photo in self.load_photos()]

    def add_label(self, photo_ids, label, labeller="", note=""):
        submission = LabelSubmission(label, labeller)
        return annotate_stored_photos(
            self.workspace, self.name, photo_ids, submission, note
        ).label_ids

    def load_photos(self, **fields):
        photo_filter = PhotoFilter(order="oldest", **fields)
        return load_annotated_photos(self.workspace, self.name, photo_filter)

    def load_photo(self, photo_id):
        return self.load_photos(included_ids=(photo_id,))[0]

    def load_labels(self):
        """Return the consensus label of each labelled photo, by its id."""
        return {p.item.photo_id: p.item.label for p in self.load_photos(state="labelled")}

    def count_label_events(self):
        photo_ids = [photo.item.photo_id for photo in self.load_photos()]
        task = load_task(self.workspace, self.name)
        with self.workspace.begin_read() as connection:
            return sum(map(len, get_label_histories(connection, task, photo_ids).values()))


def enter_labeller_name(page, name):
    is_in_menu = page.locator("#menu-button").is_visible()
    if is_in_menu:
        page.click("#menu-button")
    page.fill("#labeller", name)
    page.keyboard.press("Escape" if is_in_menu else "Tab")


def wait_for_editor_photo(page):
    """Return the id of the photo in the editor, once there is one."""
    expect(page.locator("#editor")).to_have_attribute("data-photo", re.compile(r"\d"))
    return int(page.get_attribute("#editor", "data-photo"))


def expect_editor_photo(page, photo_id):
    expect(page.locator("#editor")).to_have_attribute("data-photo", str(photo_id))


def press_editor_key(page, key):
    """Press `key`, and return the id of the photo that it applied to."""
    photo_id = wait_for_editor_photo(page)
    page.keyboard.press(key)
    expect(page.locator("#editor")).not_to_have_attribute("data-photo", str(photo_id))
    return photo_id


def wait_until_saved(page):
    expect(page.locator("#unsaved-count")).to_be_empty()
