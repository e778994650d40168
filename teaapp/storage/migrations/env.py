"""Alembic's entry point. `database.migrate_schema` passes it an open transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
