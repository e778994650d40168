"""Locking on PostgreSQL. On SQLite one writer runs at a time, and row locks are no-ops.

Transactions that change the structure (tasks, classes, users) or delete photos are exclusive. All
others run side by side, and lock the rows whose values they depend on, in this order: task,
batches, visits, examples, runs.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, Table, select, text
from sqlalchemy.exc import SQLAlchemyError

STRUCTURE_LOCK_ID = 0x746561  # any number that no other program on the database uses
APPLICATION_NAME = "teaapp"
LOCK_TIMEOUT_SECONDS = 60
IDLE_TIMEOUT_SECONDS = 120  # of a write transaction that blocks nobody
STALL_TIMEOUT_SECONDS = 1  # of one that blocks another
STALL_POLL_SECONDS = 0.25

_TERMINATE_STALLED_BLOCKERS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE pid = ANY(pg_blocking_pids(:pid)) AND application_name = :application_name "
    "AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - make_interval(secs => :stall_seconds)"
)
logger = logging.getLogger(__name__)


def lock_rows(connection: Connection, table: Table, *conditions: ColumnElement[bool]) -> None:
    """Lock the matching rows in key order until the commit. Foreign keys to them do not wait."""
    if connection.engine.name != "sqlite":
        query = select(*table.primary_key).where(*conditions).order_by(*table.primary_key)
        connection.execute(query.with_for_update(key_share=True))


@contextmanager
def lock_structure(connection: Connection, *, exclusive: bool, preemptible: bool) -> Iterator[None]:
    """Begin a PostgreSQL write transaction.

    Args:
        exclusive: Whether to wait for all other writers, and keep them out.
        preemptible: Whether it is rolled back if its client stalls while it blocks another.
    """
    settings = {
        "application_name": APPLICATION_NAME if preemptible else f"{APPLICATION_NAME} maintenance",
        "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
        "idle_in_transaction_session_timeout": f"{IDLE_TIMEOUT_SECONDS}s",
    }
    calls = ", ".join(f"set_config('{name}', :{name}, true)" for name in settings)
    backend_pid = connection.scalar(text(f"SELECT pg_backend_pid(), {calls}"), settings)
    finished = threading.Event()
    arguments = (connection, backend_pid, finished)
    threading.Thread(target=_terminate_stalled_blockers, args=arguments, daemon=True).start()
    try:
        function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        connection.exec_driver_sql(f"SELECT {function}({STRUCTURE_LOCK_ID})")
        yield
    finally:
        finished.set()


def _terminate_stalled_blockers(
    connection: Connection, backend_pid: int, finished: threading.Event
) -> None:
    """Terminate stalled clients that block `backend_pid`, until `finished` is set.

    An idle timeout as short as `STALL_TIMEOUT_SECONDS` would also end those that block nobody.
    """
    parameters = {
        "pid": backend_pid,
        "application_name": APPLICATION_NAME,
        "stall_seconds": STALL_TIMEOUT_SECONDS,
    }
    while not finished.wait(STALL_POLL_SECONDS):
        try:
            with connection.engine.connect() as monitor:
                monitor.execute(_TERMINATE_STALLED_BLOCKERS, parameters)
        except SQLAlchemyError as error:
            logger.warning("Could not check for stalled database clients: %s", error)
            return
