"""Format 4: distinguishing interrupted runs from crashing ones, and declined label offers."""

import sqlalchemy as sa
from alembic import op

from teaapp.storage.migrations.columns import build_required_column

revision = "4"
down_revision = "3"


def upgrade() -> None:
    """Migrate from format 3."""
    op.add_column("runs", build_required_column("furthest", sa.Float, "0"))
    op.add_column("runs", build_required_column("forgiven", sa.Integer, "0"))
    op.add_column("shots", sa.Column("declined", sa.Integer))
