"""A small synthetic log, ways of writing it, and what `prepare` makes of it."""

import json
import random
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import duckdb

from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DataOptions
from toccf_cli.workflows.build_data import build

START = 1_700_006_400  # 15 November 2023, 00:00 UTC
DAY = 86_400
HEADER = ("user", "item", "rating", "time")
ODD_IDS = ["007", "7", "NA", "9007199254740993", "Müller", "1e3", "x y", "O'Neil"]


class Event(NamedTuple):
    user: str
    item: str
    rating: float
    time: int


def sample(seed=0, size=150, users=15, step=60, steps=90 * 1440):
    rng = random.Random(seed)
    items = ODD_IDS + [str(n) for n in range(20, 40)]
    return [
        Event(
            f"{rng.randrange(users):03d}",
            rng.choice(items),
            rng.choice([1.0, 3.5, 4.5, 5.0]),
            START + step * rng.randrange(steps),
        )
        for _ in range(size)
    ]


def written(seconds, pattern, zone=UTC):
    return datetime.fromtimestamp(seconds, zone).strftime(pattern)


def text(events, separator=",", header=HEADER, time=str, cell=str):
    rows = [header] * bool(header) + [(*event[:3], time(event.time)) for event in events]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def json_lines(events):
    return "".join(json.dumps(event._asdict()) + "\n" for event in events)


class Prepared(NamedTuple):
    manifest: Manifest
    folder: Path

    def part(self, name):
        """{(user, item): (Unix seconds, count)}, from the Parquet file that users read."""
        query = "SELECT user, item, epoch(time), count FROM read_parquet(?)"
        rows = duckdb.execute(query, [str(self.folder / f"{name}.parquet")]).fetchall()
        pairs = {(user, item): (time, count) for user, item, time, count in rows}
        assert len(pairs) == len(rows)
        return pairs

    def everything(self):
        return {pair: row for name in self.manifest.parts for pair, row in self.part(name).items()}

    @property
    def dropped(self):
        return {step.reason: step.dropped for step in self.manifest.steps}

    @property
    def fingerprint(self):
        return self.manifest.fingerprint


def prepare_in(parent, content=None, *, name="shop", frame=None, **options):
    """`content` is the text or bytes of a file to read."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    if content is not None:
        path = folder / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options["from_"] = str(path)
    return Prepared(build(DataOptions(name=name, **options), folder, frame), folder)
