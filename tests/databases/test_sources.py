"""Databases as sources of the log and of the table of items."""

import json
import sys
from pathlib import Path
from uuid import UUID

import pytest
from databases.servers import PASSWORD, Database, name, orders
from traces import files_with
from workflows.weekly import contents, write

import toccf_cli
from toccf_cli.data.read.databases import connection
from toccf_cli.store.opening import open_folder

ODD_TABLE = 'Orders "2023"; DROP TABLE x; -- 100%s.'


def prepared(toccf, *words, code=0):
    result = toccf("prepare shop --format json --from", *words, code=code)
    return result.stderr if code else json.loads(result.stdout)


def test_a_table_and_a_query_give_what_a_file_gives(toccf, database, monkeypatch):
    monkeypatch.setattr(connection, "BATCH_ROWS", 120)  # which divides the number of rows
    database.deliver(0, 1, 2, table=ODD_TABLE)
    expected = prepared(toccf, write(Path("orders.csv"), orders(0, 1, 2)))["fingerprint"]
    assert prepared(toccf, database.location, "--table", ODD_TABLE)["fingerprint"] == expected
    query = f"SELECT * FROM {name(ODD_TABLE)} WHERE item NOT LIKE '%?:x' ORDER BY item;\n"
    assert prepared(toccf, database.location, "--query", query)["fingerprint"] == expected


def test_rows_get_the_checks_of_a_file(toccf, database):
    database.deliver(0, 1)
    database.insert("orders", [("u2", "i2", None), (None, "i2", "2023-01-03 10:00:00")])
    words = database.location, "--table", "orders"
    error = prepared(toccf, *words, code=1)
    assert "table 'orders' of" in error
    assert "has no time" in error
    steps = {s["reason"]: s["dropped"] for s in prepared(toccf, *words, "--skip-bad-rows")["steps"]}
    assert (steps["malformed"], steps["no user or no item"]) == (1, 1)


def test_a_query_cannot_write(toccf, database, tmp_path):
    database.deliver(0)
    queries = [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING *",
        "SELECT * FROM orders; COMMIT; DROP TABLE orders",
        "SELECT * FROM orders) AS a; DROP TABLE orders; SELECT * FROM (SELECT 1",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM orders",
        "VACUUM INTO 'copied'" if not database.server else "SELECT * FROM empty_orders()",
        "COPY orders TO 'copied'",
    ]
    if database.server:
        database(f"""CREATE FUNCTION empty_orders() RETURNS SETOF orders
            AS '{queries[1]}' LANGUAGE sql""")
    for query in queries:
        assert "a single SELECT" in prepared(toccf, database.location, "--query", query, code=1)
    assert database("SELECT count(*) FROM orders") == [(120,)]
    assert not (tmp_path / "copied").exists()


def test_a_wrong_choice_of_rows_is_explained(toccf, database):
    database.deliver(0)
    source = database.location
    assert "--table NAME or --query SQL" in prepared(toccf, source, code=2)
    assert "did you mean 'orders'?" in prepared(toccf, source, "--table", "order", code=1)
    assert "not both" in prepared(toccf, source, "--table", "a", "--query", "b", code=2)
    assert "nowhere" in prepared(toccf, source, "--query", "SELECT * FROM nowhere", code=1)
    assert "no " in prepared(toccf, source, "--query", "SELECT * FROM orders LIMIT 0", code=1)
    log = write(Path("orders.csv"), orders(0))
    assert "unless --from names a database" in prepared(toccf, log, "--table", "orders", code=2)


def test_postgresql_s_types_are_read_as_they_are_shown(toccf, postgres):
    postgres("CREATE SCHEMA sales")
    postgres("""CREATE TABLE sales.orders AS SELECT md5((n % 20)::text)::uuid AS user_id,
        (12345678901234567890123400 + n % 13)::numeric(30, 2) AS item_id,
        timestamptz '2023-01-01 00:00:00.5+00' + n * interval '1 hour' AS created_at,
        timestamp 'infinity' AS valid_to FROM generate_series(0, 199) AS n""")
    items = """SELECT DISTINCT item_id, 'tea'::char(8) AS aisle,
        ARRAY['gift', 'size ' || (item_id % 2)::int] AS tags,
        ARRAY[item_id % 3, 0.5] AS vector FROM sales.orders"""
    source = {"table": "sales.orders", "catalog_query": items, "time": "created_at"}
    manifest = toccf_cli.prepare("shop", postgres.location, features="vector", **source)
    assert manifest["parts"]["train"]["first"] == "2023-01-01T00:00:00.500000Z"
    dataset = open_folder("shop", toccf.workdir / "shop")
    events = dataset.timeline().events
    assert all(str(UUID(user)) == user for user in events.user_ids)
    assert set(events.item_ids) == {str(12345678901234567890123400 + n) for n in range(13)}
    assert set(dataset.catalog().cells["aisle"]) == {"tea"}
    assert set(map(tuple, dataset.catalog().numbers["vector"])) == {(0, 0.5), (1, 0.5), (2, 0.5)}
    toccf("train --final -m pop")
    listed = toccf.rows("recommend -m pop --cold --only 'tags=size 1'")
    assert {int(row["item"]) % 2 for row in listed} == {1}


def test_a_log_can_move_between_files_and_a_database(toccf):
    database = Database("shop.sqlite")
    database.deliver(*range(5))
    write(Path("orders.csv"), orders(*range(4)))
    toccf("prepare shop --from orders.csv --separator , --horizon 7d")
    toccf("train --final -m pop")
    assert "120 new events" in toccf("refresh --from shop.sqlite --table orders").stdout
    database("ALTER TABLE orders RENAME TO sales")
    assert toccf_cli.refresh(table="sales")["status"] == "unchanged"
    database.deliver(5, table="sales")
    assert "120 new events" in toccf("refresh").stdout
    write(Path("orders.csv"), orders(*range(7)))
    assert "120 new events" in toccf("refresh --from orders.csv").stdout


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://shop:hunter2@{}/shop",
        "postgres://:hunter2@{}/shop",
        "postgresql://shop:a/b?hunter2#@c@{}/shop",
        "postgresql://shop%3Ahunter2@{}/shop",
        "postgresql://shop@{}/shop?sslmode=require&password=hunter2",
        "postgresql://{}/shop?%70assword=hunter2",
        "postgresql://{}/shop?sslpassword=hunter2",
        "postgresql:/shop:hunter2@{}/shop",
        "POSTGRESQL+psycopg2://shop:hunter2@{}/shop",
        "jdbc:postgresql://{}/shop?user=shop&password=hunter2",
        "user=shop password = 'hunter2' host={}",
        "mysql://shop:hunter2@{}/shop",
        "shop:hunter2@{}/shop",
    ],
)
def test_a_password_in_an_address_is_refused_and_never_repeated(toccf, tmp_path, server, address):
    address = address.format(f"127.0.0.1:{server.port}")
    log = write(Path("orders.csv"), orders(0))
    lines = ["prepare shop --table t --from", f"prepare shop --from {log} --catalog"]
    lines += ["recommend --table t --out"]
    if address.lower().startswith(("postgres", "jdbc", "user")):
        Path("shop.yaml").write_text(json.dumps({"data": {"from": {"url": address}}}))
        assert "PGPASSWORD" in toccf("prepare -c shop.yaml", code=2).output
        Path("shop.yaml").unlink()
        lines += ["report --out", "prepare shop"]
    for line in lines:
        output = toccf(line, address, code=2).output
        assert "PGPASSWORD" in output
        assert "hunter2" not in output
    with pytest.raises(toccf_cli.UsageError) as error:
        toccf_cli.prepare("shop", address, table="orders")
    assert "hunter2" not in str(error.value)
    assert files_with("hunter2", tmp_path) == []


def test_the_password_may_come_from_the_driver_s_file(toccf, postgres, monkeypatch, tmp_path):
    postgres.deliver(0)
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    error = prepared(toccf, postgres.location, "--table", "orders", code=1)
    assert "authentication failed" in error
    assert "hunter2" not in error
    monkeypatch.delenv("PGPASSWORD")
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:*:*:shop:{PASSWORD}\n")
    prepared(toccf, postgres.location, "--table", "orders")
    assert files_with(PASSWORD, toccf.workdir) == []


def test_a_missing_driver_is_named(toccf, postgres, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "toccf_cli.data.read.databases.postgres", raising=False)
    monkeypatch.delattr("toccf_cli.data.read.databases.postgres", raising=False)
    assert '".[postgres]"' in prepared(toccf, postgres.location, "--table", "orders", code=1)


def test_a_server_that_is_killed_during_a_read_loses_nothing(toccf, postgres, monkeypatch):
    postgres.deliver(*range(4))
    prepared(toccf, postgres.location, "--table", "orders", "--horizon", "7d")
    toccf("train --final -m pop")
    postgres.deliver(4)
    before, batches = contents(toccf.workdir), connection.text_batches

    def killing(*arguments):
        for number, batch in enumerate(batches(*arguments)):
            yield batch
            if number == 4:  # most rows have come, which could pass for the whole log
                postgres.server.kill()

    with monkeypatch.context() as patch:
        patch.setattr(connection, "BATCH_ROWS", 110)
        patch.setattr("toccf_cli.data.read.databases.postgres.text_batches", killing)
        assert "was lost" in toccf("refresh", code=1).stderr
    assert "Cannot connect" in toccf("refresh", code=1).stderr
    postgres.server.start()
    assert contents(toccf.workdir) == before
    assert "120 new events" in toccf("refresh").stdout
