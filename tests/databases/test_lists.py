"""Databases as the place for lists, and the weekly job from and to one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from databases.servers import PASSWORD, Database, name, orders
from traces import files_with
from workflows.weekly import write

import toccf_cli
from toccf_cli.serving.destinations import list_writer

ODD_TABLE = "Lists\"; DROP TABLE orders; -- it's 100%s?"


def block(users, **more):
    columns = {"user": np.array(users, object), "rank": np.ones(len(users), int)}
    columns |= {"item": np.full(len(users), "=1+1", object), "score": np.ones(len(users), "f4")}
    return columns | {key: np.array(cells, object) for key, cells in more.items()}


def write_lists(database, blocks, table="lists"):
    return list_writer(database.location, table, None, False)(blocks)


def test_the_weekly_job_runs_from_and_to_a_database(toccf, database):
    database.deliver(*range(5))
    database("CREATE TABLE products (item TEXT, name TEXT, stock INTEGER)")
    items = sorted({item for _, item, _ in orders(*range(7))})
    database.insert("products", [(item, f"It's {item}", 1) for item in items])
    data = {"name": "shop", "from": database.location, "table": "orders", "horizon": "7d"}
    config = {"data": data | {"catalog_table": "products"}, "rules": {"only": "stock>0"}}
    Path("shop.yaml").write_text(json.dumps(config))
    toccf("prepare -c shop.yaml")
    toccf("train -c shop.yaml --final -m ease")
    for number in (5, 6):
        database.deliver(number)
        database(f"UPDATE products SET stock = CASE item WHEN 'i{number}' THEN 0 ELSE 1 END")
        assert "120 new events" in toccf("refresh -c shop.yaml").stdout
        toccf("recommend -c shop.yaml -m ease --out", database.location, "--table", ODD_TABLE)
        printed = toccf.rows("recommend -c shop.yaml -m ease --raw")
        stored = database(f"SELECT * FROM {name(ODD_TABLE)}")
        expected = [(r["user"], int(r["rank"]), r["item"], r["score"], r["title"]) for r in printed]
        assert sorted((*row[:3], np.float32(row[3]), row[4]) for row in stored) == sorted(
            (*row[:3], np.float32(row[3]), row[4]) for row in expected
        )
        assert {row[0] for row in stored} == {user for user, _, _ in orders(*range(number + 1))}
        assert {"i5", "i6"} - {row[2] for row in stored} == {f"i{number}"}
    assert "Unchanged" in toccf("refresh -c shop.yaml").stdout
    assert files_with(PASSWORD, toccf.workdir) == []


def test_a_loaded_model_reads_today_s_stock_and_writes_a_new_file(toccf):
    toccf("prepare shop --from", write(Path("orders.csv"), orders(0, 1)))
    toccf("train --final -m pop")
    stock, model = Database("stock.sqlite"), toccf_cli.load_model("pop")
    stock("CREATE TABLE stock AS SELECT 'i2' AS item, 1 AS count, 'Tea' AS name")
    rules = {"catalog": "stock.sqlite", "catalog_table": "stock", "only": "count>0"}
    for item in ("i3", "i4"):
        stock(f"UPDATE stock SET item = '{item}'")
        model.recommend_to_file(
            "new.duckdb", table="lists", cold=True, title_column="name", **rules
        )
        assert Database("new.duckdb")("SELECT item, title FROM lists") == [(item, "Tea")]


def test_the_report_takes_titles_from_a_table(toccf):
    toccf("prepare shop --from", write(Path("orders.csv"), orders(*range(5))))
    stock = Database("stock.sqlite")
    stock("CREATE TABLE other AS SELECT 1 AS one")
    stock("CREATE TABLE stock (item TEXT, name TEXT)")
    stock.insert("stock", [(item, f"Tea {item}") for item in {row[1] for row in orders(*range(5))}])
    toccf("report --catalog stock.sqlite --catalog-table stock --title-column name --out r.html")
    assert "Tea i" in Path("r.html").read_text()


def test_a_frame_replaces_the_config_s_catalogue_with_its_table(toccf):
    toccf("prepare shop --from", write(Path("orders.csv"), orders(*range(5))))
    Path("c.yaml").write_text("rules: {catalog: gone.db, catalog_table: stock, title_column: name}")
    frame = pd.DataFrame({"item": ["i1"], "name": ["Tea"]})
    assert toccf_cli.evaluate("pop", config="c.yaml", catalog=frame) == toccf_cli.evaluate("pop")


def test_a_database_s_name_may_start_with_a_tilde(toccf):
    toccf("prepare shop --from", write(Path("orders.csv"), orders(0, 1)))
    toccf("recommend -m pop --out ~lists.sqlite --table lists")
    assert Path("~lists.sqlite").exists()


def test_similar_items_get_a_table_of_their_own(toccf):
    toccf("prepare shop --from", write(Path("orders.csv"), orders(0, 1)))
    toccf("train --final -m ease")
    toccf("recommend -m ease --out site.db --table lists")
    error = toccf("similar --all -m ease --out site.db --table lists", code=1).stderr
    assert "will not replace" in error
    toccf("similar --all -m ease --out site.db --table pages")
    printed = [(r["item"], r["similar"]) for r in toccf.rows("similar --all -m ease")]
    assert Database("site.db")("SELECT item, similar FROM pages") == printed


def test_a_table_keeps_its_index_while_its_columns_follow_the_flags(database):
    write_lists(database, [block(["a", "b"], title=["x", "y"])])
    database('CREATE INDEX by_user ON lists ("user")')
    assert write_lists(database, [block(["c"]), block([]), block(["d"])]) == 2
    assert sorted(database("SELECT * FROM lists")) == [("c", 1, "=1+1", 1), ("d", 1, "=1+1", 1)]
    write_lists(database, [block(["e"], because_1=["z"])])
    assert database("SELECT * FROM lists") == [("e", 1, "=1+1", 1, "z")]
    assert write_lists(database, [block([])]) == 0
    assert database("SELECT * FROM lists") == []
    database("DROP INDEX by_user")


def test_a_table_of_something_else_is_refused(database):
    database.deliver(0)
    write_lists(database, [block(["a"])])
    database("CREATE TABLE noted AS SELECT *, 'by hand' AS note FROM lists")
    database("CREATE VIEW shown AS SELECT * FROM lists")
    for table, rows in {"orders": 120, "ORDERS": 120, "noted": 1, "shown": 1}.items():
        with pytest.raises(toccf_cli.ToccfError, match="will not replace"):
            write_lists(database, [block(["b", "c"])], table)
        assert database(f"SELECT count(*) FROM {table}") == [(rows,)]


def test_a_failure_among_the_blocks_leaves_what_was_there(database):
    def failing():
        yield block(["b"], title=["x"])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_lists(database, failing())
    assert database.server or not list(Path(database.location).parent.iterdir())
    write_lists(database, [block(["a"])])
    with pytest.raises(KeyboardInterrupt):
        write_lists(database, failing())
    assert database("SELECT * FROM lists") == [("a", 1, "=1+1", 1)]


def test_a_server_that_is_killed_during_a_write_loses_nothing(postgres):
    postgres("CREATE SCHEMA mail")
    write_lists(postgres, [block(["a"])], "mail.lists")

    def killing():
        yield block(["b"] * 1000)
        assert postgres('SELECT "user" FROM mail.lists') == [("a",)]  # as a page sees it meanwhile
        postgres.server.kill()
        yield block(["c"])

    with pytest.raises(toccf_cli.ToccfError, match="was lost"):
        write_lists(postgres, killing(), "mail.lists")
    postgres.server.start()
    assert postgres('SELECT "user" FROM mail.lists') == [("a",)]


def test_a_database_is_never_overwritten_as_a_file(toccf):
    Database("shop.data").deliver(0)
    assert "--table NAME" in toccf("recommend --out shop.data --format csv", code=2).stderr
    assert "needs a database" in toccf("recommend --out lists.csv --table lists", code=2).stderr
    Path("notes.db").write_text("These notes are no database, and must stay as they are.")
    with pytest.raises(toccf_cli.ToccfError, match="not a database"):
        write_lists(Database("notes.db"), [block(["a"])])
    assert Path("notes.db").read_text().startswith("These notes")
