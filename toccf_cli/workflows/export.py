"""Exports a data set's split, so that another library's models can be trained on it."""

import logging
from pathlib import Path

from toccf_cli.errors import UsageError
from toccf_cli.report import recbole
from toccf_cli.store.dataset import Dataset

log = logging.getLogger(__name__)

PARTS = ("train", "refit", "valid", "test")  # `refit` is train and valid together


def export_recbole(dataset: Dataset, out: Path, history: int) -> Path:
    """Writes RecBole's files into `out`/NAME, where NAME is the data set's. Returns that folder.

    Each row for a sequential model has up to `history` earlier events. With 0, the files for
    sequential models are not written.
    """
    if type(history) is not int or history < 0:
        raise UsageError(f"--max-history is {history!r}; give a whole number of 0 or more.")
    if not dataset.manifest.has_valid:
        raise UsageError(
            f"RecBole needs a `valid` part, which {dataset.name!r} lacks; prepare it with --valid, "
            "--valid-from or three --shares."
        )
    name, folder = dataset.name, out / dataset.name
    tasks = {"valid": dataset.task("valid"), "test": dataset.task("test")}
    views = {stage: dataset.view(stage) for stage in ("train", dataset.stage_for("test"))}
    # Files of an earlier export would be mistaken for parts of this one.
    for suffix in ("item", *(f"{kind}{part}.inter" for kind in ("", "seq-") for part in PARTS)):
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    for length in {0, history}:  # 0 gives the files for the models that are not sequential
        stem, longest = f"{name}." + "seq-" * bool(length), []  # each file's longest history
        for stage, view in views.items():
            longest.append(recbole.write_training(folder / f"{stem}{stage}.inter", view, length))
        for part, task in tasks.items():
            longest.append(recbole.write_targets(folder / f"{stem}{part}.inter", task, length))
        recbole.write_config(out, name, dataset.keeps_repeats, max(longest))
    if table := dataset.catalog():
        recbole.write_items(folder / f"{name}.item", table)
    if "refit" in views:
        log.info("toccf's models are refitted on train + valid for test; `refit` has those events.")
    if dataset.manifest.has_signals:
        log.info("Only the targets are exported, since RecBole would take a signal for one.")
    return folder
