"""The data directory, which holds all state, and its database."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DatabaseError, InterfaceError, OperationalError

from teaapp.files.temporary import open_temporary_directory
from teaapp.i18n import codes
from teaapp.i18n.messages import DatabaseUnavailableError, Message, UserError
from teaapp.settings import Settings
from teaapp.storage import schema
from teaapp.storage.archive import BACKUP_DIRECTORY_NAME, write_archive
from teaapp.storage.binding import PAIRING_MARKER_NAME, check_pairing, pair_database, pair_if_in_use
from teaapp.storage.database import (
    begin_write_transaction,
    create_postgres_engine,
    create_sqlite_engine,
    enable_wal,
    get_schema_version,
    migrate_schema,
)
from teaapp.storage.snapshot import (
    CERTIFICATE_DIRECTORY_NAME,
    DATABASE_FILE_NAME,
    MODEL_DIRECTORY_NAME,
    PHOTO_DIRECTORY_NAME,
)

READ_ONLY_MESSAGE = Message(
    "Another instance has taken over TEAAPP_BACKUP, so this one is read-only. Use the other "
    "instance. After a redeploy, reload the page."
)


class Workspace:
    """A data directory and its database. Nothing is created until the first transaction."""

    def __init__(self, directory: Path | None = None, *, force_sqlite: bool = False) -> None:
        """Use `directory`, or TEAAPP_HOME. `force_sqlite` ignores TEAAPP_DATABASE_URL."""
        settings = Settings()
        self.directory = (directory or settings.home).expanduser().resolve()
        self.database_path = self.directory / DATABASE_FILE_NAME
        self.photo_directory = self.directory / PHOTO_DIRECTORY_NAME
        self.model_directory = self.directory / MODEL_DIRECTORY_NAME
        self.certificate_directory = self.directory / CERTIFICATE_DIRECTORY_NAME
        self.cache_directory = self.directory / "cache"
        # While this file exists, `begin_write` fails in every process.
        self.read_only_marker_path = self.directory / "read-only.mark"
        self._has_backup = bool(settings.backup)
        self._database_url = None if force_sqlite else settings.database_url
        self._is_unpaired = False  # see `binding`

    def exists(self) -> bool:
        """Return whether there is a database to open.

        With a running backup, PostgreSQL counts only once the pairing marker is restored.
        """
        return self.has_local_data() or (bool(self._database_url) and not self._has_backup)

    def has_local_data(self) -> bool:
        """Return whether the directory holds an SQLite database or a pairing marker."""
        return self.database_path.exists() or (self.directory / PAIRING_MARKER_NAME).exists()

    def create_directory(self) -> None:
        """Create the directory, owner-only: it holds password hashes and GPS locations."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def close(self) -> None:
        """Close the database connections. The next transaction reopens them."""
        if engine := vars(self).pop("engine", None):
            engine.dispose()

    @contextmanager
    def hold_app_lock(self) -> Iterator[None]:
        """Exclude other servers and restores. Two servers would ingest watched photos twice."""
        self.create_directory()
        try:
            lock = FileLock(self.directory / "app.lock").acquire(blocking=False)
        except TimeoutError as error:
            raise UserError(
                "teaapp is already running on %(path)s. Use that one, stop it, or set another "
                "TEAAPP_HOME.",
                path=str(self.directory),
            ) from error
        with lock:
            yield

    def open_scratch_directory(self) -> AbstractContextManager[Path]:
        """Return a context manager for a temporary directory inside the data directory."""
        self.create_directory()
        return open_temporary_directory(self.cache_directory / "scratch")

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Yield a connection for reading."""
        with self._translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_write(self, *, exclusive: bool = False) -> Iterator[Connection]:
        """Open a short write transaction. See `locks` for what to lock, and for `exclusive`."""
        with self._translate_errors():
            engine = self.engine
            transaction = (
                self._begin_unpaired_write()
                if self._is_unpaired
                else begin_write_transaction(engine, exclusive=exclusive)
            )
            with transaction as connection:
                if self.read_only_marker_path.exists():
                    raise DatabaseUnavailableError(READ_ONLY_MESSAGE)
                yield connection

    @contextmanager
    def _begin_unpaired_write(self) -> Iterator[Connection]:
        with begin_write_transaction(self.engine, exclusive=True) as connection:
            check_pairing(connection, self.directory)
            yield connection
            pair_if_in_use(connection, self.directory)
        with self.engine.connect() as connection:
            self._is_unpaired = not check_pairing(connection, self.directory)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise `UserError` for a corrupt file, a full or read-only disk, or a server outage."""
        try:
            yield
        except (DatabaseError, InterfaceError) as error:
            is_transient = isinstance(error, OperationalError | InterfaceError)
            is_retryable = is_transient or error.connection_invalidated
            error_type = DatabaseUnavailableError if is_retryable else UserError
            raise error_type(
                codes.DATABASE_UNUSABLE,
                file="PostgreSQL" if self._database_url else self.database_path.name,
                cause=str(error.orig).partition("\n")[0],
            ) from error

    @cached_property
    def engine(self) -> Engine:
        """The migrated database. Use it in `begin_read` or `begin_write`, for their errors."""
        self.create_directory()
        if not self._database_url and (self.directory / PAIRING_MARKER_NAME).exists():
            raise UserError(
                "This data folder uses PostgreSQL. Set TEAAPP_DATABASE_URL. To leave PostgreSQL, "
                "restore a backup into a new folder."
            )
        engine = (
            create_postgres_engine(self._database_url)
            if self._database_url
            else create_sqlite_engine(self.database_path)
        )
        try:
            self._prepare_database(engine)
        except BaseException:
            engine.dispose()
            raise
        return engine

    def _prepare_database(self, engine: Engine) -> None:
        lock_path = self.directory / "migrate.lock"
        try:
            get_schema_version(engine)  # refuses a newer format before anything is written
        except OperationalError:
            lock_path.touch()  # names a read-only directory, which SQLite's error does not
            raise
        # Turning on WAL does not wait for a lock, so two first starts must be serialized.
        with FileLock(lock_path):
            if 0 < (version := get_schema_version(engine)) < schema.SCHEMA_VERSION:
                self._write_migration_backup(engine, f"format-{version}.zip")
            migrate_schema(engine)
            if self._database_url:
                self._is_unpaired = not pair_database(engine, self.database_path)
            else:
                enable_wal(engine)

    def _write_migration_backup(self, engine: Engine, name: str) -> None:
        """Back up without photos, which no migration changes and which may fill the disk."""
        with self.open_scratch_directory() as scratch:
            write_archive(
                engine,
                self.directory,
                scratch,
                self.directory / BACKUP_DIRECTORY_NAME / name,
                include_photos=False,
            )
