"""Builders for the migrations. Released migrations use them, so their output must not change."""

from typing import Any

import sqlalchemy as sa
from alembic import op


def build_flag_column(name: str) -> sa.Column[Any]:
    """Return a non-null boolean column that defaults to false."""
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def build_required_column(
    name: str, column_type: type, default: str | None = None
) -> sa.Column[Any]:
    """Return a non-null column, with `default` as its server default."""
    return sa.Column(name, column_type, nullable=False, server_default=default)


def build_nullable_columns(**column_types: type) -> list[sa.Column[Any]]:
    """Return one nullable column for each keyword, which gives its name and type."""
    return [sa.Column(name, column_type) for name, column_type in column_types.items()]


def create_table(
    name: str, primary_key: list[str], *columns: sa.schema.SchemaItem, **foreign_keys: str
) -> None:
    """Create a table. `foreign_keys` maps extra non-null id columns to the tables they name."""
    op.create_table(
        name,
        *(build_required_column(column, sa.Integer) for column in foreign_keys),
        *columns,
        sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{name}"),
        *(
            sa.ForeignKeyConstraint([column], [f"{table}.id"], name=f"fk_{name}_{column}")
            for column, table in foreign_keys.items()
        ),
    )
