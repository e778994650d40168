"""The labelling queues, and the agreement between labellers."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import batched, combinations
from typing import Literal

from teaapp.storage.consensus import LabelEvent, get_active_labels
from teaapp.storage.database import MAX_VALUES_PER_QUERY
from teaapp.storage.repositories import labels, photo_filters
from teaapp.storage.repositories.labels import Note
from teaapp.storage.repositories.photo_filters import PhotoFilter, PhotoRow
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.workspace import Workspace
from teaapp.training.metrics import compute_cohen_kappa

QueueName = Literal["useful", "oldest", "second", "disputes", "check", "duplicates"]


def build_queue_filter(queue: QueueName, labeller: str = "") -> PhotoFilter:
    """Return the filter that defines `queue`. Only "second" depends on `labeller`."""
    return {
        "useful": PhotoFilter(state="unlabelled", order="useful"),
        "oldest": PhotoFilter(state="unlabelled", order="oldest"),
        "second": PhotoFilter(excluded_labeller=labeller, order="oldest"),
        "disputes": PhotoFilter(state="disputed", order="oldest"),
        "check": PhotoFilter(state="labelled", needs_review=True, order="suspect"),
        "duplicates": PhotoFilter(order="twins"),
    }[queue]


@dataclass(frozen=True)
class AnnotatedPhoto:
    """A stored photo with its active labels and its notes, both oldest first."""

    item: PhotoRow
    active_labels: list[LabelEvent]
    notes: list[Note]


def load_annotated_photos(
    workspace: Workspace,
    task_name: str,
    photo_filter: PhotoFilter,
    limit: int | None = None,
    offset: int = 0,
) -> list[AnnotatedPhoto]:
    """Return the photos that match `photo_filter`, in its order."""
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        photo_ids = photo_filters.list_photo_ids(connection, task, photo_filter, limit, offset)
        histories = labels.get_label_histories(connection, task, photo_ids)
        notes = labels.get_notes(connection, task, photo_ids)
        return [
            AnnotatedPhoto(row, get_active_labels(histories[row.photo_id]), notes[row.photo_id])
            for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY)
            for row in photo_filters.list_photo_rows(connection, task, chunk)
        ]


def count_matching_photos(workspace: Workspace, task_name: str, photo_filter: PhotoFilter) -> int:
    """Return how many photos match `photo_filter`."""
    with workspace.begin_read() as connection:
        return photo_filters.count_photos(connection, get_task(connection, task_name), photo_filter)


def load_group_names(workspace: Workspace, task_name: str) -> list[str]:
    """Return the sorted names of the groups that the task's photos are in."""
    with workspace.begin_read() as connection:
        return photo_filters.list_group_names(connection, get_task(connection, task_name))


def load_labeller_names(workspace: Workspace, task_name: str) -> list[str]:
    """Return the sorted names that labels are credited to. "" stands for unnamed labels."""
    with workspace.begin_read() as connection:
        return labels.list_label_authors(connection, get_task(connection, task_name))


def load_representative_photos(workspace: Workspace, task_name: str) -> dict[str, str]:
    """Return the SHA-256 of a typical photo of each class that has photos."""
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        return photo_filters.get_representative_photo_hashes(connection, task)


@dataclass(frozen=True)
class Agreement:
    """How well two labellers agree on the photos that both have labelled."""

    labellers: tuple[str, str]
    photo_count: int
    agreement_fraction: float
    kappa: float | None  # Cohen's; None while they have used only one class

    def to_json(self) -> dict[str, object]:
        """Return the fields of `teaapp agreement --json`."""
        return {
            "labellers": self.labellers,
            "photos": self.photo_count,
            "same": self.agreement_fraction,
            "kappa": self.kappa,
        }


def compute_agreements(workspace: Workspace, task_name: str) -> list[Agreement]:
    """Compare each pair of labellers on their last labels. Reviews are left out."""
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        photo_ids = labels.list_multi_author_photo_ids(connection, task)
        histories = labels.get_label_histories(connection, task, photo_ids)
    index_pairs_by_authors: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for history in histories.values():
        last_labels = {event.author: event.label for event in history if event.source != "review"}
        class_indices = {
            author: task.classes.index(label)
            for author, label in last_labels.items()
            if label in task.classes
        }
        for first, second in combinations(sorted(class_indices), 2):
            index_pair = class_indices[first], class_indices[second]
            index_pairs_by_authors[first, second].append(index_pair)
    return [
        Agreement(
            labellers=authors,
            photo_count=len(pairs),
            agreement_fraction=sum(first == second for first, second in pairs) / len(pairs),
            kappa=compute_cohen_kappa(pairs, len(task.classes), ordered=task.ordered),
        )
        for authors, pairs in sorted(index_pairs_by_authors.items())
    ]
