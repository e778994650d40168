"""Resolving a photo's label history, by any number of labellers, to one state and label."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

# page: given in the page, with the other labels visible.
# blind: given in the page, with the other labels hidden.
# review: settles a dispute or a suspected label error.
# import: imported without an author.
# signed: imported with its author's name.
LabelSource = Literal["page", "blind", "review", "import", "signed"]
LabelState = Literal["unlabelled", "labelled", "disputed", "unusable"]


@dataclass(frozen=True)
class LabelEvent:
    """One entry of a photo's label history."""

    id: int
    label: str | None  # None retracts the labeller's label, unless `unusable`
    unusable: bool
    labeller: str
    source: LabelSource
    overrides_earlier: bool  # whether it replaces every earlier label
    created_at: datetime

    @property
    def is_imported(self) -> bool:
        """Whether it came from an import, with or without an author."""
        return self.source in ("import", "signed")

    @property
    def author(self) -> str:
        """The name that it is credited to. The user who ran an import is not its author."""
        return "" if self.source == "import" else self.labeller

    def supersedes(self, earlier: "LabelEvent") -> bool:
        """Return whether both have one author. A blind label never replaces an unnamed import."""
        is_second_opinion = self.source == "blind" and earlier.source == "import"
        return self.author == earlier.author and not is_second_opinion


def get_active_labels(history: Sequence[LabelEvent]) -> list[LabelEvent]:
    """Return each author's newest label in `history`, oldest first.

    A label given with an unnamed label visible corrects that label, and opens no dispute.
    """
    active_labels: list[LabelEvent] = []
    for event in history:
        if event.overrides_earlier:
            active_labels = []
        if event.source == "page" and len({active.label for active in active_labels}) == 1:
            active_labels = [active for active in active_labels if active.author]
        active_labels = [active for active in active_labels if not event.supersedes(active)]
        if event.label or event.unusable:
            active_labels.append(event)
    return active_labels


def resolve_consensus(history: Sequence[LabelEvent]) -> tuple[LabelState, str | None]:
    """Return the photo's state, and its class if the state is "labelled"."""
    distinct_labels = {event.label for event in get_active_labels(history)}
    if not distinct_labels:
        return "unlabelled", None
    if len(distinct_labels) > 1:
        return "disputed", None
    (label,) = distinct_labels
    return ("labelled", label) if label else ("unusable", None)
