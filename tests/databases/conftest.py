import os
import tempfile
from pathlib import Path
from uuid import uuid4

import pytest
from databases.servers import PASSWORD, Database, Server, postgres_programs


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("psycopg", reason="the postgres extra is not installed")
    if not postgres_programs():
        pytest.skip("PostgreSQL's server is not installed")
    # pytest's own folders are closed to the server's user.
    with tempfile.TemporaryDirectory() as folder:
        started = Server(Path(folder))
        started.create()
        started.start()
        yield started
        started.stop()


@pytest.fixture
def postgres(server, monkeypatch, tmp_path):
    """An empty database on the tests' server, whose password is in the environment."""
    for variable in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    name = f"shop_{uuid4().hex[:8]}"
    Database(server.url("postgres"), server)(f"CREATE DATABASE {name}")
    return Database(server.url(name), server)


@pytest.fixture(params=["postgres", "sqlite", "duckdb"])
def database(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return Database(str(tmp_path / f"the shop's #1?.{request.param}"))
