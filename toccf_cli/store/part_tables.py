"""Writes each part of a split as a Parquet file, for users and other tools."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from toccf_cli.data.events import Events, Pairs
from toccf_cli.data.read.database import Database, copy_to_parquet, session


@contextmanager
def writing_parts(folder: Path, pairs: dict[str, Pairs], events: Events) -> Iterator[None]:
    """Writes the Parquet files on another thread while the `with` block runs.

    `pairs` has each part's pairs by its name, and `events` supplies the IDs behind their codes.
    """
    with session(folder) as (db, _), ThreadPoolExecutor(1) as pool:
        db.execute("SET threads = 1")  # so that the joins give the same order every time
        # IDs are copied in once, since reading Python's strings would block the caller's thread.
        for table, ids in (("users", events.user_ids), ("items", events.item_ids)):
            db.register("ids", {"code": np.arange(len(ids), dtype=np.int32), "id": ids})
            db.execute(f"CREATE TABLE {table} AS SELECT code, id::VARCHAR AS id FROM ids")
        writes = [
            pool.submit(_write_part, db, folder / f"{name}.parquet", part)
            for name, part in pairs.items()
        ]
        try:
            yield
            for write in writes:
                write.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            db.interrupt()
            raise


def _write_part(db: Database, path: Path, pairs: Pairs) -> None:
    db.register("part", {"u": pairs.users, "i": pairs.items, "t": pairs.times, "n": pairs.counts})
    query = """SELECT users.id AS user, items.id AS item, make_timestamptz(t) AS time, n AS count
        FROM part JOIN users ON u = users.code JOIN items ON i = items.code"""
    copy_to_parquet(db, query, path)
    db.unregister("part")
