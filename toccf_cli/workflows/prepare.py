"""Prepare a data set in the work directory."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from toccf_cli import atomic
from toccf_cli.config.schema import Config
from toccf_cli.data.manifest import Manifest
from toccf_cli.errors import UsageError
from toccf_cli.store.workdir import (
    LATEST,
    Dataset,
    check_name,
    dataset_names,
    locked,
    open_dataset,
    visible,
    workdir_of,
)
from toccf_cli.workflows.build_data import build

log = logging.getLogger(__name__)


def prepare(config: Config, frame: object | None = None) -> Dataset:
    options = config.data
    if options.name is None:
        raise UsageError("Name the data set, as in `toccf prepare demo`, or set data.name.")
    name = check_name(options.name if options.as_ is None else options.as_, "data set")
    workdir = workdir_of(config)
    dataset = install(name, workdir / name, lambda scratch: build(options, scratch, frame))
    atomic.write_text(workdir / LATEST, name)
    return dataset


def already_prepared(config: Config, name: str | None) -> Dataset | None:
    """The data set that `run` may use as it is: no source is given, and no option differs."""
    options = config.data
    if name is not None or not options.model_fields_set:
        return open_dataset(config, name)
    stored_as = options.as_ or options.name
    if options.from_ or options.given_parts or stored_as is None:
        return None
    if stored_as not in dataset_names(workdir_of(config)):
        return None
    if Dataset.open(stored_as, workdir_of(config) / stored_as).differing_options(options):
        return None
    atomic.write_text(workdir_of(config) / LATEST, stored_as)
    return open_dataset(config)


def install(name: str, folder: Path, fill: Callable[[Path], Manifest]) -> Dataset:
    """Build the data apart and swap it in, so that a failure leaves what was there."""
    try:
        with atomic.scratch_folder(folder / "data") as scratch:
            manifest = fill(scratch)
            with locked(folder):
                _note_stale_fits(name, folder, manifest)
                atomic.swap_in(scratch, folder / "data")
    finally:
        with suppress(OSError):
            folder.rmdir()  # succeeds only if a first attempt failed and left it empty
    return Dataset(name, folder, manifest)


def _note_stale_fits(name: str, folder: Path, manifest: Manifest) -> None:
    earlier = folder / "data" / "manifest.json"
    changed = earlier.exists() and manifest.fingerprint.encode() not in earlier.read_bytes()
    if changed and visible(folder / "models"):
        log.warning(
            "The data of %r has changed, so its earlier fits will not be scored; "
            "--as keeps several splits side by side.",
            name,
        )
