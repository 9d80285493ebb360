"""Databases for the tests, among them a PostgreSQL server on loopback in a scratch folder."""

import os
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import psutil
from workflows.weekly import week

from toccf_cli.data.options import as_datetime

PASSWORD = "p@ss/w0rd-of-the-test"
# PostgreSQL refuses to run as root.
AS_OWNER = {"user": "nobody"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}


def postgres_programs():
    """The folder with initdb and postgres. Debian keeps it off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


@dataclass
class Server:
    folder: Path
    port: int = field(init=False)
    process: subprocess.Popen = field(init=False)

    def create(self):
        (self.folder / "password").write_text(PASSWORD)
        for path in (self.folder, self.folder / "password") if AS_OWNER else ():
            shutil.chown(path, **AS_OWNER)
        options = "-D data -U shop -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        command = [postgres_programs() / "initdb", *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **AS_OWNER)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def start(self):
        import psycopg

        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        options += " -c TimeZone=Asia/Kolkata -c DateStyle=German -c shared_buffers=16MB"
        command = [postgres_programs() / "postgres", *options.split()]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **AS_OWNER)
        for _ in range(1200):
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.connect("postgres").close()
            time.sleep(0.05)
        raise TimeoutError("PostgreSQL did not start")

    def kill(self):
        """Ends the server and its children at once, as a power cut would."""
        main = psutil.Process(self.process.pid)
        main.suspend()
        processes = [main, *main.children()]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def stop(self):
        self.process.send_signal(3)  # an immediate shutdown, which frees its shared memory
        self.process.wait()

    def url(self, database):
        return f"postgresql://shop@127.0.0.1:{self.port}/{database}"

    def connect(self, database):
        import psycopg

        return psycopg.connect(self.url(database), password=PASSWORD, autocommit=True)


@dataclass
class Database:
    """A database of any kind, reached by its own driver and not through toccf."""

    location: str
    server: Server | None = None

    def connect(self):
        if self.server:
            return self.server.connect(self.location.rpartition("/")[2])
        if self.location.endswith(".duckdb"):
            return duckdb.connect(self.location)
        return sqlite3.connect(self.location, isolation_level=None)

    def __call__(self, sql):
        with closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def insert(self, table, rows):
        cells = (", ".join("NULL" if c is None else text(c) for c in row) for row in rows)
        self(f"INSERT INTO {name(table)} VALUES {', '.join(f'({row})' for row in cells)}")

    def deliver(self, *weeks, table="orders"):
        self(f"CREATE TABLE IF NOT EXISTS {name(table)} (customer TEXT, item TEXT, time TIMESTAMP)")
        self.insert(table, orders(*weeks))


def orders(*weeks):
    """The synthetic shop's rows, with a customer and an item whose IDs look like SQL."""
    odd = {"u1": "O'Brien\"; DROP TABLE orders; --", "i1": '12" plate\\, 100% é'}
    return [
        (odd.get(user, user), odd.get(item, item), f"{as_datetime(time * 10**6):%F %T}")
        for number in weeks
        for user, item, time in week(number)
    ]


def text(value):
    return "'" + str(value).replace("'", "''") + "'"


def name(table):
    return '"' + table.replace('"', '""') + '"'
