"""Records which data and fit each exported file of lists came from, as the file cannot say.

A stamp is a hash of the two. A block is one model's entry in the stored table of metrics.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, digest, read_json, write_json
from toccf_cli.store.result_store import Row

STAMPS = "stored/exports.json"


def stamp_of(dataset: Dataset, block: Row) -> str:
    """Hashes the data, parameters and seeds behind a block."""
    return digest(dataset.fingerprint, block["fit"])


def read_stamps(results: Path) -> dict[str, str]:
    """Returns the stamps by the export's folder and model, as in `lists-valid/ease`."""
    with suppress(Damaged, KeyError):
        return dict(read_json(results / STAMPS)["stamps"])
    return {}


def write_stamps(dataset: Dataset, folder: str, blocks: Iterable[Row]) -> None:
    """Records the stamps of the blocks' models, whose lists were exported to `folder`."""
    new = {f"{folder}/{block['model']}": stamp_of(dataset, block) for block in blocks}
    write_json(dataset.results / STAMPS, {"stamps": read_stamps(dataset.results) | new})
