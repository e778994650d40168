"""The migration of rows from format 4 to format 5."""

import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select, text

from teaapp.i18n import codes
from teaapp.i18n.messages import MESSAGES_BY_CODE, Message
from teaapp.i18n.translation import translate_message
from teaapp.settings import Settings
from teaapp.storage import schema
from teaapp.storage.consensus import LabelEvent, get_active_labels
from teaapp.storage.database import (
    begin_write_transaction,
    create_postgres_engine,
    create_sqlite_engine,
    migrate_schema,
)
from teaapp.storage.migrations.import_consensus import _get_active_class_ids
from teaapp.storage.migrations.message_codes import CODES_BY_SENTENCE, convert_message
from teaapp.storage.repositories import runs

pytestmark = pytest.mark.all_databases

TIMESTAMP = "'2027-01-01 10:00:00.000000'"
FORMAT_4_ROWS = f"""
INSERT INTO photos (id, sha256, fingerprint, added_at) VALUES (1, 'a', '', {TIMESTAMP});
INSERT INTO examples (task_id, photo_id, state, class_id) VALUES (1, 1, 'labelled', 4);
INSERT INTO labels (id, task_id, photo_id, class_id, labeller, source, created_at)
  VALUES (1, 1, 1, 1, 'Mei', 'import', {TIMESTAMP}), (2, 1, 1, 4, 'Mei', 'blind', {TIMESTAMP});
INSERT INTO batches (id, task_id, name, cultivar, notes, schedule, utc_offset, started_at)
  VALUES (1, 1, 'night', '', '', '[]', 0, {TIMESTAMP});
INSERT INTO events (id, batch_id, kind, labeller, at) VALUES
  (1, 1, 'shake', '', '2027-01-01 12:00:00'), (2, 1, 'shake', '', '2027-01-01 10:00:00'),
  (3, 1, 'stage', '', '2027-01-01 11:00:00'), (4, 1, 'rest', '', '2027-01-01 12:05:00')
"""
INSERT_RUN = """
INSERT INTO runs (id, task_id, kind, status, attempts, progress, created_at, message)
VALUES (:id, 1, 'quick', 'declined', 1, 1, '2027-01-01', :message)
"""
SCORES = {
    "text": "It got %(new)s%% of %(count)s held-out photos right; the model before it, %(old)s%%.",
    "values": {"new": 80, "count": 20, "old": 85},
}
STORED_MESSAGES = [
    {"text": "%(scores)s The gap is within chance.", "values": {"scores": SCORES}},
    {"text": "A sentence without a code, about %(name)s.", "values": {"name": "100% <b>"}},
]


@pytest.fixture
def migrated_connection(workspace):
    workspace.create_directory()
    url = Settings().database_url
    engine = create_postgres_engine(url) if url else create_sqlite_engine(workspace.database_path)
    migrate_schema(engine, target_version=4)
    with begin_write_transaction(engine) as connection:
        for statement in FORMAT_4_ROWS.split(";"):
            connection.exec_driver_sql(statement)
        for run_id, message in enumerate(STORED_MESSAGES, 1):
            connection.execute(text(INSERT_RUN), {"id": run_id, "message": json.dumps(message)})
    migrate_schema(engine)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def test_sentences_become_codes_that_still_translate(migrated_connection):
    stored = migrated_connection.scalar(select(schema.runs.c.message).filter_by(id=1))
    scores = {"code": "accuracy_compared", "parameters": SCORES["values"]}
    assert stored == {"code": "gap_within_chance", "parameters": {"scores": scores}}
    known, unknown = (runs.get_run(migrated_connection, run_id).message for run_id in (1, 2))
    assert str(known).endswith("before it, 85%. The gap is within chance.")
    assert "It got" not in translate_message(known, "zh")
    assert str(unknown) == "Error: A sentence without a code, about 100% <b>."


def test_steps_keep_the_order_that_their_times_gave_them(migrated_connection):
    query = select(schema.events.c.id, schema.events.c.step_index)
    assert dict(migrated_connection.execute(query).all()) == {2: 0, 1: 2, 4: 3, 3: None}


def test_a_blind_label_that_replaced_its_authors_import_becomes_a_dispute(migrated_connection):
    query = select(schema.examples.c.state, schema.examples.c.class_id)
    assert migrated_connection.execute(query).one() == ("disputed", None)


class RecordingParameters(dict):
    """Records the names that a format string asks for."""

    def __missing__(self, name):
        return self.setdefault(name, "x")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_every_released_sentence_has_a_code_that_takes_its_parameters():
    for sentence, code in CODES_BY_SENTENCE.items():
        values = RecordingParameters()
        sentence % values
        message = codes.deserialize_message(convert_message({"text": sentence, "values": values}))
        assert message.code == code and str(message) == MESSAGES_BY_CODE[code].text % dict(values)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_stored_message_follows_a_rewording(monkeypatch):
    stored = codes.serialize_message(codes.PHOTO_DARK.with_file_name("a.jpg"))
    monkeypatch.setitem(MESSAGES_BY_CODE, "photo_dark", Message("Too dark.", code="photo_dark"))
    assert str(codes.deserialize_message(stored)) == "a.jpg: Too dark."


class StoredLabel(LabelEvent):
    """A `LabelEvent` that also has the column names that the migration reads."""

    @property
    def class_id(self):
        return self.label

    @property
    def settles(self):
        return self.overrides_earlier


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@given(
    st.lists(
        st.builds(
            StoredLabel,
            id=st.just(0),
            label=st.sampled_from([None, 1, 2]),
            unusable=st.just(False),
            labeller=st.sampled_from(["", "Mei", "Lin"]),
            source=st.sampled_from(["page", "blind", "import", "signed"]),
            overrides_earlier=st.sampled_from([False, False, False, True]),
            created_at=st.just(datetime(2027, 1, 1)),
        ),
        max_size=6,
    )
)
def test_the_migrations_consensus_equals_the_apps(history):
    assert _get_active_class_ids(history, {}) == {
        event.label for event in get_active_labels(history)
    }
