"""Formats 2 to 4 counted an import's unnamed labels as those of whoever ran it.

This recomputes the stored consensus of the photos that this can have changed, by format 5's rules.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

AFFECTED_LABELS = """
SELECT * FROM labels WHERE NOT undone AND (task_id, photo_id) IN (
    SELECT task_id, photo_id FROM labels WHERE NOT undone GROUP BY task_id, photo_id
    HAVING count(*) > 1 AND count(CASE WHEN source = 'import' THEN 1 END) > 0
) ORDER BY task_id, photo_id, id
"""
UPDATE_EXAMPLE = """
UPDATE examples SET state = :state, class_id = :class_id
WHERE task_id = :task_id AND photo_id = :photo_id
"""


def recompute_import_consensus() -> None:
    """Update the consensus of each photo that has an imported label and another label."""
    connection = op.get_bind()
    classes = connection.execute(sa.text("SELECT id, merged_into FROM classes"))
    merged_into = {row.id: row.merged_into for row in classes}
    rows = connection.execute(sa.text(AFFECTED_LABELS)).all()
    for (task_id, photo_id), history in groupby(rows, lambda row: (row.task_id, row.photo_id)):
        class_ids = _get_active_class_ids(history, merged_into)
        state = "disputed" if class_ids else "unlabelled"
        class_id = None
        if len(class_ids) == 1:
            (class_id,) = class_ids
            state = "labelled" if class_id else "unusable"
        values = {"state": state, "class_id": class_id, "task_id": task_id, "photo_id": photo_id}
        connection.execute(sa.text(UPDATE_EXAMPLE), values)


def _get_active_class_ids(
    history: Iterable[Any], merged_into: dict[int, int | None]
) -> set[int | None]:
    active_labels: dict[tuple[str, bool], int | None] = {}  # by author and `is_import`
    for row in history:
        is_import = row.source == "import"
        author = "" if is_import else row.labeller
        class_id = row.class_id
        while merged_into.get(class_id):
            class_id = merged_into[class_id]
        if row.settles:
            active_labels.clear()
        if row.source == "page" and len(set(active_labels.values())) == 1:
            active_labels = {key: value for key, value in active_labels.items() if key[0]}
        active_labels.pop((author, False), None)
        if row.source != "blind":
            active_labels.pop((author, True), None)
        if class_id or row.unusable:
            active_labels[author, is_import] = class_id
    return set(active_labels.values())
