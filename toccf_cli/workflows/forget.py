"""Erases users from a work directory, for good.

The hashes of their IDs are recorded first, along with the data sets that are still to be cleaned.
So if the command is killed, a later one can finish without knowing the IDs. Each data set then
keeps only the files that are known to hold none of the users, and any unknown file is deleted.
Its final models, which are those fitted on every event, are fitted again.
"""

import logging
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from toccf_cli import atomic
from toccf_cli.config.schema import Config
from toccf_cli.data.forgotten import Forgotten
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import erasure
from toccf_cli.data.read.columns import listed
from toccf_cli.data.read.side_tables import Source
from toccf_cli.data.read.user_lists import read_user_list
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.fits import fit_and_save
from toccf_cli.fitting.runner import open_runner
from toccf_cli.store import catalog_snapshots as snapshots
from toccf_cli.store import generations
from toccf_cli.store.choices import CHOICES
from toccf_cli.store.clearing import erase, keep_only
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.forgotten import RECORD, ForgetRecord, read_forgotten, write_forgotten
from toccf_cli.store.opening import open_folder
from toccf_cli.store.prepared_data import read_user_ids, write_manifest
from toccf_cli.store.refresh_record import record_files
from toccf_cli.store.saved_models import SavedModel, model_folder, saved_models
from toccf_cli.store.source_paths import SOURCES, source_files, sources_of
from toccf_cli.store.workdir import LOCK, find_workdir, locked, visible
from toccf_cli.workflows.audience import refit_audience
from toccf_cli.workflows.build_data import rebuild

log = logging.getLogger(__name__)

SCRATCH = ".tmp-????????-*"  # matches the temporary files of `atomic`


@dataclass(frozen=True)
class Erased:
    """Tells what forgetting did to one data set."""

    users: int = 0  # how many of the users had events in it
    refitted: Sequence[str] = ()  # the names of the final models that were fitted again


def forget(config: Config, ids: Sequence[str], file: Source | None = None) -> dict[str, Erased]:
    """Erases the users in `ids` and in `file`, and returns what was done to each data set.

    Without any users, it finishes an earlier `forget` that was interrupted.
    """
    workdir = find_workdir(config.workdir)
    names = [folder.name for folder in visible(workdir) if _is_dataset(folder)]
    if not names:
        raise ToccfError(
            f"No data set is prepared in {workdir}; name the right one with --workdir."
        )
    with FileLock(workdir / LOCK):
        record = read_forgotten(workdir)
        if not (ids or file is not None or record.unfinished):
            raise UsageError("Name the users to forget, with --user ID or --users FILE.")
        datasets = list(_readable(workdir, names))
        new = _new_users(datasets, ids, file, record.users, config.rules.encoding)
        users = record.users.including(new)
        # A data set that was restored from a backup may hold users who were forgotten before.
        to_clean = {
            *record.unfinished,
            *(dataset.name for dataset in datasets if _names_any_user(dataset, users)),
        }
        names = [name for name in names if new or name in to_clean]
        write_forgotten(workdir, ForgetRecord(users, names))
        _warn_of_leftovers(workdir, datasets, new)
        return _erase_from_datasets(workdir, config, names)


def finish_forgetting(dataset: Dataset, config: Config) -> Dataset:
    """Finishes any interrupted `forget` on this data set, and returns the up-to-date data set."""
    workdir = dataset.folder.parent
    if dataset.name not in read_forgotten(workdir).unfinished:
        return dataset
    with FileLock(workdir / LOCK):
        _erase_from_datasets(workdir, config, [dataset.name])
    return open_folder(dataset.name, dataset.folder)


def _is_dataset(folder: Path) -> bool:
    """Tells whether a folder is a data set, even a broken one, and not one of the user's own."""
    marks = ("*data/ids.npz", "*data/events.npz", generations.INCOMING, "*/*/history.npz")
    return any(next(folder.glob(mark), None) for mark in marks)


def _readable(workdir: Path, names: Iterable[str]) -> Iterable[Dataset]:
    for name in names:
        try:
            dataset = open_folder(name, workdir / name)
            read_user_ids(dataset.folder / "data")
            dataset.catalog()
        except ToccfError:
            continue  # it is reported later, so that the other data sets are still cleaned
        yield dataset


def _new_users(
    datasets: Sequence[Dataset],
    ids: Sequence[str],
    file: Source | None,
    forgotten: Forgotten,
    encoding: str | None,
) -> list[str]:
    """Returns the IDs that are not forgotten yet, and refuses those that look misspelt."""
    present = {user for dataset in datasets for user in read_user_ids(dataset.folder / "data")}
    known = KnownIds("user", present, next((dataset.options.user for dataset in datasets), None))
    requested = [*ids, *(() if file is None else read_user_list(file, known, encoding))]
    if not all(map(str.strip, requested)):
        raise UsageError("--user is empty; give it the ID of the user to forget.")
    if file is not None and not requested:
        log.warning("--users names nobody.")
    new = [user for user in dict.fromkeys(requested) if user not in forgotten]
    new = known.matched(new, "The list of users to forget")
    if unknown := [user for user in new if user not in present]:
        log.warning(
            f"No data set has events of {len(unknown):,} of the {len(new):,} users, such as "
            f"{unknown[0]!r}; check those IDs. Older files and later reads lose them all the same."
        )
    return new


def _warn_of_leftovers(workdir: Path, datasets: Sequence[Dataset], users: Collection[str]) -> None:
    """Warns of queries, paths and files that may still name the users, but are left unchanged."""
    for dataset in datasets:
        options = dataset.options
        texts = [*sources_of(options), options.query or "", options.catalog_query or ""]
        if set(re.findall(r"[\w@.+-]+", " ".join(texts))).intersection(users):
            log.warning(
                "The query or the path of %r may name one of the users, and is stored as it is. "
                "If it does, prepare the data set and train its final models again without that.",
                dataset.name,
            )
    ours = {RECORD, *(dataset.name for dataset in datasets)}
    if others := [path.name for path in visible(workdir) if path.name not in ours]:
        log.warning("In %s, these were left as they are: %s.", workdir, listed(others))


def _erase_from_datasets(workdir: Path, config: Config, names: Sequence[str]) -> dict[str, Erased]:
    """Erases the recorded users from the named data sets, and goes on even if one of them fails."""
    users, erased, failures = read_forgotten(workdir).users, {}, []
    # A first `prepare` that was killed leaves its copy of the log outside any data set.
    for path in (*workdir.glob(SCRATCH), *workdir.glob(f"*/{SCRATCH}")) if names else ():
        erase(path)
    for name in names:
        try:
            erased[name] = _erase_users(open_folder(name, workdir / name), users, config)
        except ToccfError as error:
            failures.append(f"{name!r} may still hold the users: {error}")
        else:
            left = [each for each in read_forgotten(workdir).unfinished if each != name]
            write_forgotten(workdir, ForgetRecord(users, left))
    if failures:
        raise ToccfError(
            f"{' '.join(failures)} Mend that, or delete the folder of the model or the data set, "
            "and then run `toccf forget` again to finish."
        )
    return erased


def _names_any_user(dataset: Dataset, users: Forgotten) -> bool:
    """Tells whether the events, the options or the table of items name any of the users."""
    options, table = dataset.options, dataset.catalog()
    return (
        any(user in users for user in read_user_ids(dataset.folder / "data"))
        or erasure.conditions_without(options, users) != options.where
        or (table is not None and erasure.table_without(table, options, users) is not table)
    )


def _erase_users(old: Dataset, users: Forgotten, config: Config) -> Erased:
    """Erases the users from one data set, and refits only if its data or fits may hold them."""
    finals = saved_models(old, final=True)
    # --core drops users only after the log is read, so warnings and labels may still name them.
    may_hold = old.options.core > 1 or _names_any_user(old, users)
    if not may_hold and all(_is_fitted_on(old, model) for model in finals.values()):
        _keep_only_current_files(old)
        return Erased()
    count = int(users.marks(read_user_ids(old.folder / "data")).sum())
    # Delete what can be deleted now, because the refit may be slow or may fail.
    with locked(old.folder):
        keep_only(old.folder, [*_always_kept(old), old.folder / "final"])
    with atomic.scratch_folder(old.folder / "generation") as staged:
        new = _rebuild_and_refit(old, finals, users, staged, config)
        with old.lock_if_unchanged(events=True):
            if saved_models(old, final=True) != finals:
                raise ToccfError("its final models changed while this command ran.")
            generations.replace(old.folder, new.folder)
            keep_only(old.folder, [*_always_kept(old), old.folder / "final"])
    return Erased(count, list(finals))


def _always_kept(dataset: Dataset) -> list[Path]:
    """Returns the data, the records of choices and refreshes, and any source in its folder."""
    kept = [dataset.folder / name for name in ("data", CHOICES, LOCK)]
    folder = dataset.folder.resolve()
    inside = [path for path in source_files(dataset) if path.is_relative_to(folder)]
    return [
        *kept,
        *record_files(dataset),
        *(dataset.folder / p.relative_to(folder) for p in inside),
    ]


def _is_fitted_on(dataset: Dataset, model: SavedModel) -> bool:
    """Tells whether the model was fitted on exactly this data, and so knows no other users."""
    try:
        options = DataOptions.model_validate(model.record["data"])
    except ValueError:
        return False
    return dataset.has_origin(model.record["source_hash"], options)


def _keep_only_current_files(dataset: Dataset) -> None:
    """Deletes the files that may hold the users, from a data set whose own events do not.

    It keeps the data, the models fitted on that data, and the trials, whose scores are means over
    users.
    """
    with dataset.lock_if_unchanged(events=True):
        models = [*saved_models(dataset).values(), *saved_models(dataset, final=True).values()]
        kept = [*_always_kept(dataset), dataset.folder / "trials", dataset.folder / "searches"]
        kept += [model.folder for model in models if _is_fitted_on(dataset, model)]
        keep_only(dataset.folder, kept)
        # A column's example cells come from all rows, and so may show a user who has no event.
        for column in dataset.manifest.columns:
            column.examples = []
        write_manifest(dataset.folder / "data", dataset.manifest)


def _rebuild_and_refit(
    old: Dataset, finals: dict[str, SavedModel], users: Forgotten, staged: Path, config: Config
) -> Dataset:
    """Fills the folder `staged` with the data and all final fits, without the users."""
    for name in generations.REPLACED:
        (staged / name).mkdir()
    new = Dataset(old.name, staged, rebuild(old, staged / "data", users))
    if (sources := old.folder / "data" / SOURCES).exists():
        shutil.copy(sources, staged / "data")
    with open_runner(new, config.tune.workers, config.tune.scheduler) as runner:
        if failures := fit_and_save(runner, [fit.choice for fit in finals.values()], final=True):
            raise ToccfError(" ".join(failures.values()))
    refit_audience(old, new, config)
    # Copy the list rules' files, by which the next refresh scores the lists that were sent.
    remaining = set(read_user_ids(staged / "data"))
    for name, model in finals.items():
        folder = model_folder(new, name, final=True)
        if snapshot := snapshots.read_snapshot(model.folder):
            snapshots.write_snapshot(folder, snapshot)
        if lists := snapshots.read_item_lists(model.folder):
            snapshots.write_item_lists(folder, {k: v.among(remaining) for k, v in lists.items()})
    return new
