"""A PostgreSQL server of our own, which can be stopped and started again."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from dyemark_gateway.services import HOST, free_port
from tests.rigs.programs import from_debian


class Postgres:
    def __enter__(self):
        self._programs, self._port, self._numbers = (
            from_debian("initdb", "postgresql").parent,
            free_port(),
            count(),
        )
        self._folder = Path(tempfile.mkdtemp(prefix="dyemark-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=dyemark", "--encoding=UTF8", "--no-locale"
        )
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "--log=log", f"--options=-h {HOST} -p {self._port} -k ''")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self):
        server, name = f"postgresql://dyemark@{HOST}:{self._port}", f"home{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"
