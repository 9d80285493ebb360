"""Stores the lists that other tools made, so that later tables can include them."""

import logging
from pathlib import Path

from toccf_cli.data.timeline import HeldOut
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, digest, read_arrays, write_arrays
from toccf_cli.store.workdir import visible

log = logging.getLogger(__name__)


def outside_folder(dataset: Dataset, on: HeldOut) -> Path:
    """Returns the folder of other tools' lists for the held-out part `on`."""
    return dataset.folder / "results" / "stored" / f"lists-{on}"


def store_outside(dataset: Dataset, ranked: Ranked, on: HeldOut) -> None:
    """Stores another tool's lists for the part `on`, with the key of the task they are for."""
    arrays = {"lists": ranked.lists, "remark": ranked.remark, "fingerprint": dataset.fingerprint}
    path = outside_folder(dataset, on) / f"{ranked.name}.npz"
    write_arrays(path, arrays | {"task": _task_key(dataset, on)})


def _task_key(dataset: Dataset, on: HeldOut) -> str:
    """Returns the task's key, extended by the unseen items since lists may hold their codes."""
    task = dataset.task(on)
    unseen = task.train.candidate_ids[task.train.n_seen :].tolist()
    return f"{task.key}-{digest(unseen)}" if unseen else task.key


def read_outside(path: Path, dataset: Dataset, on: HeldOut) -> Ranked | None:
    """Reads stored lists, or returns None if they were made for another task."""
    try:
        arrays = read_arrays(path)
    except Damaged as error:
        log.warning("Skipped stored lists: %s", error)
        return None
    if str(arrays["fingerprint"]) != dataset.fingerprint:
        return None
    if str(arrays.get("task")) != _task_key(dataset, on):
        return None
    return Ranked(path.stem, "lists", arrays["lists"], remark=str(arrays["remark"]))


def stored_outside(dataset: Dataset, on: HeldOut) -> list[Ranked]:
    """Returns every other tool's stored lists that were made for the present task."""
    stored = (read_outside(path, dataset, on) for path in visible(outside_folder(dataset, on)))
    return [ranked for ranked in stored if ranked]
