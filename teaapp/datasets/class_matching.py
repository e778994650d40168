"""Matching imported labels to a task's classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from teaapp.datasets.entries import DatasetEntry
from teaapp.i18n.messages import Message
from teaapp.tasks.names import build_class_spellings, normalize_spelling


def match_classes(
    entries: Sequence[DatasetEntry],
    task_name: str,
    classes: Sequence[str],
    aliases: Mapping[str, str] | None = None,
) -> tuple[list[DatasetEntry], list[Message]]:
    """Return the entries with each label spelled as its class, and a message per unknown label.

    Entries with an unknown label are dropped. Unlabelled ones are returned unchanged.
    """
    spellings = build_class_spellings(task_name, classes, aliases)
    matched = []
    unknown_counts = Counter[str]()
    for entry in entries:
        if not entry.label:
            matched.append(entry)
        elif name := spellings.get(normalize_spelling(entry.label)):
            matched.append(replace(entry, label=name))
        else:
            unknown_counts[entry.label] += 1
    class_list = ", ".join(classes)
    return matched, [
        Message(
            "Not a class of this task, so its photos (%(count)s) were left out. "
            "The classes are: %(known)s.",
            {"count": count, "known": class_list},
        ).with_file_name(label)
        for label, count in unknown_counts.items()
    ]
