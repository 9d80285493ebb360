"""Prepares a data set in the work directory."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from toccf_cli import atomic
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DataOptions, with_catalog_place
from toccf_cli.data.read.side_tables import Source
from toccf_cli.errors import UsageError
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.forgotten import read_forgotten, require_same_forgotten
from toccf_cli.store.opening import open_folder
from toccf_cli.store.source_paths import note_sources
from toccf_cli.store.workdir import check_name, dataset_names, locked, note_latest, visible
from toccf_cli.workflows.build_data import build

log = logging.getLogger(__name__)


def prepare(
    options: DataOptions, workdir: Path, frame: object | None = None, catalog: Source | None = None
) -> Dataset:
    """Reads and splits a log, and makes it the work directory's latest data set.

    A data `frame` replaces the log's files, and `catalog` the table of items that `options` name.
    """
    if options.name is None or options.stored_name is None:
        raise UsageError("Name the data set, as in `toccf prepare demo`, or set data.name.")
    name = check_name(options.stored_name, "data set")
    options = with_catalog_place(options)

    def fill(scratch: Path) -> Manifest:
        forgotten = read_forgotten(workdir).users
        manifest = build(options, scratch, frame, catalog=catalog, forgotten=forgotten)
        note_sources(scratch, options, workdir / name)
        return manifest

    dataset = install(name, workdir / name, fill)
    note_latest(workdir, name)
    return dataset


def is_prepared(options: DataOptions, workdir: Path) -> bool:
    """Tells whether `run` may use the data set as it is: no source is given, no option differs."""
    name = options.stored_name
    has_source = options.from_ or options.given_parts or options.catalog
    if has_source or name is None or name not in dataset_names(workdir):
        return False
    return not open_folder(name, workdir / name).differing_options(options)


def install(name: str, folder: Path, fill: Callable[[Path], Manifest]) -> Dataset:
    """Lets `fill` build the data in a scratch folder, and swaps that in only if it succeeds."""
    forgotten = read_forgotten(folder.parent).users
    atomic.sweep(folder)
    if folder.is_dir():
        with suppress(Damaged):  # the new data is about to replace the damaged files
            open_folder(name, folder)  # converts fits of an older format while their data is there
    try:
        with atomic.scratch_folder(folder / "data") as scratch:
            manifest = fill(scratch)
            with locked(folder):
                require_same_forgotten(folder.parent, forgotten)
                _note_stale_fits(name, folder, manifest)
                atomic.swap_in(scratch, folder / "data")
    finally:
        with suppress(OSError):
            folder.rmdir()  # succeeds only if a first attempt failed and left it empty
    return Dataset(name, folder, manifest)


def _note_stale_fits(name: str, folder: Path, manifest: Manifest) -> None:
    """Warns if the new data differs from the data that the saved models were fitted on."""
    earlier = folder / "data" / "manifest.json"
    changed = earlier.exists() and manifest.fingerprint.encode() not in earlier.read_bytes()
    if changed and visible(folder / "models"):
        log.warning(
            "The data of %r has changed, so its earlier fits will not be scored; "
            "--as keeps several splits side by side.",
            name,
        )
