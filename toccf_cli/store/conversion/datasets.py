"""Converts the folder of a data set that an earlier release stored.

Each step writes atomically and may be repeated, and the manifest gets its new version last. So a
conversion that is killed loses nothing, and the next command finishes it. A folder of format 2 can
hold files of format 1, so the steps look at each file and not at the folder's version.
"""

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from toccf_cli import atomic
from toccf_cli.store.choices import CHOICES, Command, RecordedChoice, write_choices
from toccf_cli.store.conversion import backtests, format_1, trial_names
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import FORMAT_VERSION
from toccf_cli.store.prepared_data import write_manifest
from toccf_cli.store.saved_models import SavedModel, saved_models

log = logging.getLogger(__name__)


def convert(dataset: Dataset) -> Dataset:
    """Runs every step, and returns the converted data set. The caller holds its lock."""
    if not os.access(dataset.folder, os.W_OK):
        dataset = replace(dataset, folder=_temporary_copy(dataset.folder))
    for step in STEPS:
        step(dataset)
    write_manifest(dataset.folder / "data", dataset.manifest)
    log.info("Converted %r to format %d.", dataset.name, FORMAT_VERSION)
    return dataset


def _temporary_copy(folder: Path) -> Path:
    """Returns a writable folder of links to a read-only folder's files. It is deleted at exit."""
    copy = Path(tempfile.mkdtemp(prefix="toccf-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for file in filter(Path.is_file, folder.absolute().rglob("[!.]*")):
        link = copy / file.relative_to(folder.absolute())
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    log.warning("%s is read-only and of an older format, so a copy in %s is used.", folder, copy)
    return copy


def _note_trial_names(dataset: Dataset) -> None:
    """Notes what is needed to rename the older trials' files when they are asked for."""
    trial_names.write_note(dataset.folder, format_1.names_of_views(dataset))


def _state_repeats_in_configs(dataset: Dataset) -> None:
    """Writes `repeats: drop` into the saved models' configs that lack the key.

    Without the key, `prepare -c` would now decide by the log whether repeats count.
    """
    for path in dataset.folder.glob("*/*/config.yaml"):
        text = path.read_text(encoding="utf-8", errors="replace")
        if "\n  repeats: " not in text:
            atomic.write_text(path, text.replace("\ndata:\n", "\ndata:\n  repeats: drop\n", 1))


def _record_choices(dataset: Dataset) -> None:
    """Creates the record of choices from the saved models.

    Those that were fitted on the present data come last, so that they count as the latest.
    """
    if (dataset.folder / CHOICES).exists():
        return
    models = [*saved_models(dataset, final=True).values(), *saved_models(dataset).values()]
    models.sort(key=lambda model: model.is_current(dataset))
    write_choices(dataset.folder, map(_recorded, models))


def _recorded(model: SavedModel) -> RecordedChoice:
    """Returns a saved model's choice, with the command that most likely made it."""
    command: Command = "train --final --set" if model.is_final else "train --set"
    if model.choice.search and not model.is_final:
        command = "tune"
    record = model.record
    return RecordedChoice(model.choice, command, record["fingerprint"], record.get("code", {}))


STEPS: list[Callable[[Dataset], None]] = [
    format_1.add_parts_to_events,
    format_1.add_views_to_models,
    format_1.add_tasks_to_results,
    format_1.add_source_paths,
    _note_trial_names,
    _state_repeats_in_configs,
    _record_choices,
    backtests.convert_backtests,
]
