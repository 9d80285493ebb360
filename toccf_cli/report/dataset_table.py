"""The paper's Table 3: how large each data set is."""

import io
import json
from collections.abc import Mapping

from toccf_cli.data.manifest import Manifest, dataset_label
from toccf_cli.report.table_formats import plain_table
from toccf_cli.spreadsheet import write_csv

PARTS = ("train", "valid", "test")


def split_name(manifest: Manifest) -> str:
    """Returns the split as `--split` spells it, or "given" for the user's own parts."""
    return "given" if manifest.options.given_parts else manifest.options.split or "paper"


def datasets_table(manifests: Mapping[str, Manifest], format: str, raw: bool = False) -> str:
    """Returns the numbers of users, items and each part's pairs, with no final newline."""
    header = ["dataset", "split", "users", "items", *PARTS]
    if format not in ("csv", "json"):
        rows = [
            [dataset_label(name, manifest), split_name(manifest)]
            + [f"{count:,}" for count in _counts(manifest)]
            for name, manifest in manifests.items()
        ]
        return plain_table([header, *rows], format)
    header.append("synthetic")
    records = [
        [name, split_name(manifest), *_counts(manifest), manifest.synthetic]
        for name, manifest in manifests.items()
    ]
    if format == "json":
        return json.dumps([dict(zip(header, row, strict=True)) for row in records], indent=1)
    out = io.StringIO()
    write_csv(out, header, ([*row[:-1], json.dumps(row[-1])] for row in records), raw)
    return out.getvalue().removesuffix("\n")


def _counts(manifest: Manifest) -> list[int]:
    pairs = [manifest.parts[part].pairs if part in manifest.parts else 0 for part in PARTS]
    return [manifest.users, manifest.items, *pairs]
