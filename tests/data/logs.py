"""A small synthetic log, ways of writing it, and what `prepare` makes of it."""

import io
import json
import random
import tempfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import xlsxwriter

from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DataOptions
from toccf_cli.store.prepared_data import read_timeline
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


def events_of(frame):
    """What `Prepared.events` should give for a frame with a user, an item and a time."""
    return sorted(zip(frame.user.astype(str), frame.item.astype(str), frame.time, strict=True))


def json_lines(events):
    return "".join(json.dumps(event._asdict()) + "\n" for event in events)


def workbook(corner=(0, 0), cells=(), **sheets):
    buffer = io.BytesIO()
    options = {"default_date_format": "d/m/yy h:mm", "remove_timezone": True, "in_memory": True}
    with xlsxwriter.Workbook(buffer, options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for n, row in enumerate(rows):
                sheet.write_row(corner[0] + n, corner[1], row)
            for place, value in cells:
                sheet.write(place, value)
            if name == "hidden":
                sheet.hide()
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def orders(*on_first_line_only):
    """Fifty orders of two lines each, as CSV; every fifth was refunded."""
    rows = []
    for n in range(50):
        shared = {"Order": f"#{n}", "Email": f"c{n % 12}@example.com", "Date": START + n * DAY}
        shared["Status"] = "paid" if n % 5 else "refunded"
        rows.append(shared | {"SKU": f"A{n}"})
        rows.append(shared | {"SKU": f"B{n}"} | dict.fromkeys(on_first_line_only, ""))
    return pd.DataFrame(rows).to_csv(index=False)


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

    def events(self):
        """Every event that was read, as sorted (user, item, Unix seconds)."""
        events = read_timeline(self.folder).events
        ids = (events.user_ids[events.users], events.item_ids[events.items])
        return sorted(zip(*ids, (events.times // 10**6).tolist(), strict=True))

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
