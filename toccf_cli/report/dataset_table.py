"""Builds the table of data set statistics that papers give."""

import io
import json
from collections.abc import Mapping

from toccf_cli.data.manifest import Manifest, dataset_label
from toccf_cli.report.table_formats import plain_table
from toccf_cli.spreadsheet import write_csv

PARTS = ("train", "valid", "test")
EVENT_STATS_FORMATS = (",", ".1f", ".2%")  # of the events, the mean length and the sparsity


def split_name(manifest: Manifest) -> str:
    """Returns the split as `--split` spells it, or "given" for the user's own parts."""
    return "given" if manifest.options.given_parts else manifest.options.split or "paper"


def datasets_table(manifests: Mapping[str, Manifest], format: str) -> str:
    """Renders a row of statistics for each data set, with no final newline.

    `manifests` has the record that `prepare` wrote of each data set, by the data set's name.
    """
    header = ["dataset", "split", "users", "items", *PARTS]
    if format not in ("csv", "json"):
        rows = [
            [dataset_label(name, manifest), split_name(manifest)]
            + [f"{count:,}" for count in _counts(manifest)]
            + [
                f"{n:{spec}}"
                for n, spec in zip(_event_stats(manifest), EVENT_STATS_FORMATS, strict=True)
            ]
            for name, manifest in manifests.items()
        ]
        return plain_table([[*header, "events", "mean length", "sparsity"], *rows], format)
    header += ["synthetic", "events", "mean_length", "sparsity"]
    records = [
        [
            name,
            split_name(manifest),
            *_counts(manifest),
            manifest.synthetic,
            *_event_stats(manifest),
        ]
        for name, manifest in manifests.items()
    ]
    if format == "json":
        return json.dumps([dict(zip(header, row, strict=True)) for row in records], indent=1)
    out = io.StringIO()
    cells = ([json.dumps(c) if isinstance(c, bool) else c for c in row] for row in records)
    write_csv(out, header, cells, raw=False)
    return out.getvalue().removesuffix("\n")


def _counts(manifest: Manifest) -> list[int]:
    """Returns the numbers of users and items, and of user-item pairs in each part."""
    pairs = [manifest.parts[part].pairs if part in manifest.parts else 0 for part in PARTS]
    return [manifest.users, manifest.items, *pairs]


def _event_stats(manifest: Manifest) -> tuple[int, float, float]:
    """Returns the number of events, the events per user, and the sparsity.

    As in papers, the sparsity counts events and not pairs. It is clipped at 0, since a log with
    many repeats could take it lower.
    """
    events = sum(part.events for part in manifest.parts.values())
    return events, events / manifest.users, max(0.0, 1 - events / (manifest.users * manifest.items))
