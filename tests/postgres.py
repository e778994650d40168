"""A temporary PostgreSQL server for the test session."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.processes import find_free_port

RAM_DISK = Path("/dev/shm")
MIN_RAM_DISK_FREE_BYTES = 8 << 30  # each test's database takes about 8 MB until the session ends


def _choose_parent_directory():
    """Prefer a RAM disk: each database has hundreds of files to create and to delete."""
    has_room = RAM_DISK.is_dir() and shutil.disk_usage(RAM_DISK).free >= MIN_RAM_DISK_FREE_BYTES
    return RAM_DISK if has_room else None


@contextmanager
def start_postgres():
    """Yield a function that creates an empty database and returns its URL.

    The function's `stop` and `start` attributes simulate a server outage.
    """
    debian_directories = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    search_path = os.environ.get("TEAAPP_TEST_POSTGRES") or os.pathsep.join(
        [os.environ["PATH"], *debian_directories]
    )
    if not (pg_ctl := shutil.which("pg_ctl", path=search_path)):
        assert "TEAAPP_TEST_POSTGRES" not in os.environ
        pytest.skip(
            "pg_ctl is not on the path, and TEAAPP_TEST_POSTGRES does not name its directory"
        )
    user = (
        "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    )  # cannot run as root
    port = find_free_port()
    database_indices = itertools.count()
    server_url = f"postgresql://tea@127.0.0.1:{port}/"

    def create_database():
        name = f"test{next(database_indices)}"
        with psycopg.connect(server_url + "postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return server_url + name

    with tempfile.TemporaryDirectory(dir=_choose_parent_directory()) as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "-s", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        run_pg_ctl("init", "-o", "-U tea -A trust -E UTF8 --no-locale --no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {directory} -c fsync=off -c max_connections=300"
        create_database.stop = lambda: run_pg_ctl("stop", "-m", "immediate")
        create_database.start = lambda: run_pg_ctl(
            "start", "-w", "-l", f"{directory}/log", "-o", options
        )
        create_database.start()
        try:
            yield create_database
        finally:
            create_database.stop()
