"""Users who label and import through the app, and record each label that it acknowledges."""

import itertools

from sqlalchemy import select

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.storage import schema
from teaapp.storage.repositories.photos import compute_sha256
from teaapp.tasks.service import create_task_from_text
from tests.photos import make_tinted_photo, write_tinted_dataset

CLASSES = ("green", "red")


def create_labelled_task(workspace, name, directory, photo_count=24):
    create_task_from_text(workspace, name, ",".join(CLASSES), ordered=False)
    dataset = write_tinted_dataset(directory, range(photo_count))
    import_photos(workspace, name, dataset, ImportOptions())


class RequestFailedError(Exception):
    pass


def parse_response(response):
    if not response.is_success:
        raise RequestFailedError(response.text)
    return response.json()


class Workload:
    def __init__(self, task_name="edge"):
        self.task_name = task_name
        self.acknowledged_labels = set()  # (sha256, label, labeller)
        self._seeds = itertools.count(1000)

    def submit_label(self, client, photo_seed=None):
        """Label a new photo, or that of `photo_seed`, under a new labeller's name."""
        index = next(self._seeds)
        seed = index if photo_seed is None else photo_seed
        label = CLASSES[seed % 2]
        labeller = f"labeller {index}"
        data = make_tinted_photo(seed, label)
        response = client.label_photo(data, label, self.task_name, labeller=labeller)
        assert "tile" in parse_response(response)
        self.acknowledged_labels.add((compute_sha256(data), label, labeller))

    def submit_import(self, client, photo_count, on_start=lambda: None):
        files = {}
        labels = set()
        for seed in itertools.islice(self._seeds, photo_count):
            label = CLASSES[seed % 2]
            data = make_tinted_photo(seed, label)
            (files[f"{label}/{seed}.jpg"],) = parse_response(client.upload(data))
            labels.add((compute_sha256(data), label, "table"))
        on_start()
        body = {"files": files, "options": {"labeller": "table"}}
        state = client.finish_operation(client.call("POST", "imports", self.task_name, json=body))
        assert f"Imported {photo_count};" in state["html"]
        self.acknowledged_labels |= labels

    def find_lost_labels(self, workspace):
        expected = self.acknowledged_labels.copy()
        query = select(schema.photos.c.sha256, schema.classes.c.name, schema.labels.c.labeller)
        query = query.select_from(schema.labels.join(schema.photos).join(schema.classes))
        with workspace.begin_read() as connection:
            return expected - set(connection.execute(query))
