"""A real PostgreSQL server of the tests' own, on loopback, in a temporary folder."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from support.programs import free_port, program

PASSWORD = "qz-sesame-4471"
_SETTINGS = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\nshared_buffers = 32MB\n"

lasting = pytest.mark.parametrize(
    "location", ["file", pytest.param("postgres", marks=pytest.mark.external)], indirect=True
)
"""Runs a test on each store that outlives its process."""


class Postgres:
    def __init__(self):
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs, self._numbers = Path(program("initdb", *debians)).resolve().parent, itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # it will not run as root

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # pytest's own folders are closed to other users.
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clearhead-postgres-")))
            (self._folder / "password").write_text(PASSWORD)
            for path in (self._folder, self._folder / "password") if self._user else ():
                shutil.chown(path, self._user)
            self._run("initdb", "--username=tester", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-EUTF8")
            self.port = free_port()
            with (self._folder / "data" / "postgresql.conf").open("a") as file:
                file.write(f"{_SETTINGS}port = {self.port}\n")
            self.start()
            stack.callback(self.stop)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_):
        self._close()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """As in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database, user="tester", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    @contextlib.contextmanager
    def database(self, options=""):
        """The URL of a new, empty one."""
        name = f"test{next(self._numbers)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            query(self.url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, name, *arguments):
        command = [self._programs / name, "--pgdata=data", *arguments]
        options = {"cwd": self._folder, "user": self._user, "env": {"LC_ALL": "C"}}
        ran = subprocess.run(command, capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stderr


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None
