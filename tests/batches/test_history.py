"""Past batches are cached as summaries, so their number does not affect the cost of a request."""

from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy import event, func, select

from benchmarks.batch_history import add_past_batches, create_operations, create_running_batch
from teaapp.batches import events
from teaapp.batches.history import load_historical_durations
from teaapp.storage import schema
from teaapp.storage.repositories import batches
from teaapp.tasks import classes
from teaapp.tasks.service import load_task

pytestmark = pytest.mark.all_databases

FEATURES = [np.zeros(4)] * 6


@contextmanager
def record_costs(workspace):
    """Yield the counts of SQL statements and of SQLite virtual machine steps."""
    costs = {"statements": 0, "steps": 0}

    def count_step():
        costs["steps"] += 1

    def count_statement(connection, _cursor, statement, *_):
        if "pg_blocking_pids" in statement:  # sent whenever a transaction is slow
            return
        costs["statements"] += 1
        if workspace.engine.name == "sqlite":
            # Lists of batches read one short row for each. Nothing else may grow.
            is_list = statement.startswith("SELECT batches.id")
            handler = None if is_list else count_step
            connection.connection.driver_connection.set_progress_handler(handler, 1)

    event.listen(workspace.engine, "before_cursor_execute", count_statement)
    yield costs
    event.remove(workspace.engine, "before_cursor_execute", count_statement)
    workspace.engine.dispose()


def measure_costs(workspace, operations):
    costs = {}
    for name, operation in operations.items():
        operation()
        with record_costs(workspace) as costs[name]:
            operation()
    return costs


def test_poll_page_and_photo_costs_are_independent_of_past_batch_count(workspace):
    batch, features = create_running_batch(workspace, 1)
    operations = create_operations(workspace, batch)
    add_past_batches(workspace, range(12), features)  # as many as the browning chart shows
    baseline_costs = measure_costs(workspace, operations)
    add_past_batches(workspace, range(12, 300), features)
    for name, costs in measure_costs(workspace, operations).items():
        assert costs["statements"] == baseline_costs[name]["statements"], name
        assert costs["steps"] <= 1.25 * baseline_costs[name]["steps"], name


def load_durations(workspace):
    return load_historical_durations(workspace, load_task(workspace, "stage"), 0)


def count_summaries(workspace):
    with workspace.begin_read() as connection:
        return connection.scalar(select(func.count(schema.batches.c.summary)))


def test_summary_is_invalidated_by_mark_and_class_changes(workspace):
    add_past_batches(workspace, range(1), FEATURES)
    original = load_durations(workspace)
    assert count_summaries(workspace) == 1 and np.array_equal(load_durations(workspace), original)
    mark = next(entry for entry in events.load_log_entries(workspace, 1) if entry.stage == "4")
    events.delete_event(workspace, 1, mark.id)
    assert not np.array_equal(load_durations(workspace), original)
    events.restore_event(workspace, 1, mark.id)
    assert np.array_equal(load_durations(workspace), original)
    classes.retire_class(workspace, "stage", "2")
    assert load_durations(workspace).shape == (1, 4)


def test_read_skips_caching_the_summary_of_a_locked_batch(workspace):
    add_past_batches(workspace, range(1), FEATURES)
    with workspace.begin_write() as connection:
        batches.lock_batch(connection, 1)
        assert load_durations(workspace).shape == (1, 5)
    assert count_summaries(workspace) == 0
    load_durations(workspace)
    assert count_summaries(workspace) == 1


@pytest.mark.parametrize("schedule", [[], [[1]], None])
def test_corrupt_past_batch_is_skipped(workspace, schedule):
    add_past_batches(workspace, range(2), FEATURES)
    with workspace.begin_write() as connection:
        connection.execute(schema.batches.update().filter_by(id=1).values(schedule=schedule))
    assert load_durations(workspace).shape == (1, 5)
