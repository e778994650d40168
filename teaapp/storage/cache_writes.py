"""Best-effort cache writes during reads. They never wait for a lock, and never raise."""

import logging
from collections.abc import Sequence

from sqlalchemy import Table
from sqlalchemy.exc import DBAPIError

from teaapp.storage.database import BUSY_TIMEOUT_SECONDS
from teaapp.storage.repositories.summaries import save_summary
from teaapp.storage.workspace import Workspace

logger = logging.getLogger(__name__)


def try_save_summaries(
    workspace: Workspace, table: Table, rows: Sequence[tuple[int, int, object]]
) -> None:
    """Save each (id, revision, summary) of `rows`, unless the database is busy or unavailable."""
    try:
        with workspace.engine.connect() as connection:
            is_sqlite = connection.engine.name == "sqlite"
            if is_sqlite:
                connection.exec_driver_sql("PRAGMA busy_timeout=0")
            else:  # each statement skips locked rows, and holds no lock once it has ended
                connection.execution_options(isolation_level="AUTOCOMMIT")
            try:
                for row in rows:
                    save_summary(connection, table, *row)
                connection.commit()
            finally:
                if is_sqlite:
                    connection.rollback()
                    connection.exec_driver_sql(f"PRAGMA busy_timeout={1000 * BUSY_TIMEOUT_SECONDS}")
    except DBAPIError as error:
        logger.debug("The summaries of %s were not saved: %s", table.name, error)
