"""Format 6: two more classes of the disease task, and the family of each survey prediction."""

import re
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

# The other names under which a user may already have added each class, the closest first.
SYNONYMS_BY_CLASS = {
    "green_mirid_bug": (
        *("green mirid bugs", "green mirid", "Apolygus lucorum"),
        *("绿盲蝽", "茶绿盲蝽", "绿盲蝽象", "綠盲蝽"),
    ),
    "red_spider": (
        *("red spider mite", "red spider mites", "red spiders", "Oligonychus coffeae"),
        *("茶红蜘蛛", "红蜘蛛", "咖啡小爪螨", "茶紅蜘蛛", "紅蜘蛛"),
    ),
}

_TASK_ID = "(SELECT id FROM tasks WHERE name = 'disease')"
# Current names come before former ones, and classes in use before retired and merged ones.
_SELECT_NAMES = f"""
SELECT id, name, 0 AS is_former, retired OR merged_into IS NOT NULL AS is_unused
FROM classes WHERE task_id = {_TASK_ID}
UNION ALL
SELECT id, former_names.name, 1, retired OR merged_into IS NOT NULL
FROM former_names JOIN classes ON classes.id = class_id WHERE task_id = {_TASK_ID}
ORDER BY is_former, is_unused, id
"""
# At the end, so that the other classes keep their keyboard shortcuts.
_INSERT_CLASS = f"""
INSERT INTO classes (task_id, name, position)
SELECT task_id, :name, max(position) + 1 FROM classes WHERE task_id = {_TASK_ID} GROUP BY task_id
"""
_INSERT_ALIAS = "INSERT INTO former_names (class_id, name) VALUES (:class_id, :name)"


def upgrade() -> None:
    """Migrate from format 5."""
    op.add_column("findings", sa.Column("family", sa.String))
    for name, synonyms in SYNONYMS_BY_CLASS.items():
        _add_class(name, synonyms)


def _add_class(name: str, synonyms: tuple[str, ...]) -> None:
    """Insert the class `name`, or make `name` an alias of the user's class that it matches."""
    connection = op.get_bind()
    rows = connection.execute(sa.text(_SELECT_NAMES)).all()
    if any(row.name == name for row in rows):
        return
    matching_ids = [
        row.id
        for spelling in (name, *synonyms)
        for row in rows
        if _normalize_spelling(row.name) == _normalize_spelling(spelling)
    ]
    if matching_ids:
        connection.execute(sa.text(_INSERT_ALIAS), {"class_id": matching_ids[0], "name": name})
    else:
        connection.execute(sa.text(_INSERT_CLASS), {"name": name})


def _normalize_spelling(name: str) -> str:
    """Return only the letters and digits of `name`, case-folded."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
