"""Erases users from a work directory, for good.

Their hashes are recorded first, with the data sets that are still to do, so a kill at any moment
leaves work that a later command finishes without knowing the IDs. Each data set then keeps only
what is known to hold none of them, so a file that no code here has heard of goes too.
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
from toccf_cli.workflows.build_data import rebuild

log = logging.getLogger(__name__)

SCRATCH = ".tmp-????????-*"  # as `atomic` names its files


@dataclass(frozen=True)
class Erased:
    """Tells what forgetting did to one data set."""

    users: int = 0  # those who were in its present data
    refitted: Sequence[str] = ()  # its final models


def forget(config: Config, ids: Sequence[str], file: Source | None = None) -> dict[str, Erased]:
    """Forgets the users with those IDs and those in `file`. Without any, it finishes a forget."""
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
        # One that was restored from a copy holds users who were forgotten before.
        due = {*record.unfinished, *(each.name for each in datasets if _holds(each, users))}
        names = [name for name in names if new or name in due]
        write_forgotten(workdir, ForgetRecord(users, names))
        _warn_of_unreached(workdir, datasets, new)
        return _finish(workdir, config, names)


def finish_forgetting(dataset: Dataset, config: Config) -> Dataset:
    """Returns the data set as it is once any forget that was cut short has reached it."""
    workdir = dataset.folder.parent
    if dataset.name not in read_forgotten(workdir).unfinished:
        return dataset
    with FileLock(workdir / LOCK):
        _finish(workdir, config, [dataset.name])
    return open_folder(dataset.name, dataset.folder)


def _is_dataset(folder: Path) -> bool:
    """Tells a data set, even a broken one, from a folder of the user's that has a `data` too."""
    marks = ("*data/ids.npz", "*data/events.npz", generations.INCOMING, "*/*/history.npz")
    return any(next(folder.glob(mark), None) for mark in marks)


def _readable(workdir: Path, names: Iterable[str]) -> Iterable[Dataset]:
    for name in names:
        try:
            dataset = open_folder(name, workdir / name)
            read_user_ids(dataset.folder / "data")
            dataset.catalog()
        except ToccfError:
            continue  # reported in its turn, so that it holds up no other
        yield dataset


def _new_users(
    datasets: Sequence[Dataset],
    ids: Sequence[str],
    file: Source | None,
    forgotten: Forgotten,
    encoding: str | None,
) -> list[str]:
    """Returns the IDs that are not forgotten yet, and refuses those that look misspelt."""
    present = {user for each in datasets for user in read_user_ids(each.folder / "data")}
    known = KnownIds("user", present, next((each.options.user for each in datasets), None))
    given = [*ids, *(() if file is None else read_user_list(file, known, encoding))]
    if not all(map(str.strip, given)):
        raise UsageError("--user is empty; give it the ID of the user to forget.")
    if file is not None and not given:
        log.warning("--users names nobody.")
    new = [user for user in dict.fromkeys(given) if user not in forgotten]
    new = known.matched(new, "The list of users to forget")
    if unknown := [user for user in new if user not in present]:
        log.warning(
            f"No data set has events of {len(unknown):,} of the {len(new):,} users, such as "
            f"{unknown[0]!r}; check those IDs. Older files and later reads lose them all the same."
        )
    return new


def _warn_of_unreached(workdir: Path, datasets: Sequence[Dataset], users: Collection[str]) -> None:
    """Names what may still hold the users, and is not toccf's to change."""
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


def _finish(workdir: Path, config: Config, names: Sequence[str]) -> dict[str, Erased]:
    """Takes the recorded users out of those data sets. One that fails holds up no other."""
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


def _holds(dataset: Dataset, users: Forgotten) -> bool:
    """Tells whether the events, the options or the table of items name any of the users."""
    options, table = dataset.options, dataset.catalog()
    return (
        any(user in users for user in read_user_ids(dataset.folder / "data"))
        or erasure.conditions_without(options, users) != options.where
        or (table is not None and erasure.table_without(table, options, users) is not table)
    )


def _erase_users(old: Dataset, users: Forgotten, config: Config) -> Erased:
    finals = saved_models(old, final=True)
    # --core drops users after the reading, whose warnings and labels may still name them.
    may_hold = old.options.core > 1 or _holds(old, users)
    if not may_hold and all(_is_fitted_on(old, model) for model in finals.values()):
        _clear_around_present_data(old)
        return Erased()
    count = int(users.marks(read_user_ids(old.folder / "data")).sum())
    # What can go at once does, before a fit that may be long or fail.
    with locked(old.folder):
        keep_only(old.folder, [*_always_kept(old), old.folder / "final"])
    with atomic.scratch_folder(old.folder / "generation") as staged:
        new = _refitted(old, finals, users, staged, config)
        with old.unchanged(events=True):
            if saved_models(old, final=True) != finals:
                raise ToccfError("its final models changed while this command ran.")
            generations.replace(old.folder, new.folder)
            keep_only(old.folder, [*_always_kept(old), old.folder / "final"])
    return Erased(count, list(finals))


def _always_kept(dataset: Dataset) -> list[Path]:
    """Returns the data, the records that outlive it, and any source that lies in its folder."""
    kept = [dataset.folder / name for name in ("data", CHOICES, LOCK)]
    folder = dataset.folder.resolve()
    inside = [path for path in source_files(dataset) if path.is_relative_to(folder)]
    return [
        *kept,
        *record_files(dataset),
        *(dataset.folder / p.relative_to(folder) for p in inside),
    ]


def _is_fitted_on(dataset: Dataset, model: SavedModel) -> bool:
    """Tells whether the model comes from this very reading, and so knows no other users."""
    try:
        options = DataOptions.model_validate(model.record["data"])
    except ValueError:
        return False
    return dataset.has_origin(model.record["source_hash"], options)


def _clear_around_present_data(dataset: Dataset) -> None:
    """Deletes all else from a data set whose present events lack the users.

    For data without the users: keeps it, its models, and the trials, which hold only means.
    """
    with dataset.unchanged(events=True):
        models = [*saved_models(dataset).values(), *saved_models(dataset, final=True).values()]
        kept = [*_always_kept(dataset), dataset.folder / "trials", dataset.folder / "searches"]
        kept += [model.folder for model in models if _is_fitted_on(dataset, model)]
        keep_only(dataset.folder, kept)
        # The examples come from all rows, and so may show a user who has no event.
        for column in dataset.manifest.columns:
            column.examples = []
        write_manifest(dataset.folder / "data", dataset.manifest)


def _refitted(
    old: Dataset, finals: dict[str, SavedModel], users: Forgotten, staged: Path, config: Config
) -> Dataset:
    """Fills the folder `staged` with the data and the final models, without the users."""
    for name in generations.REPLACED:
        (staged / name).mkdir()
    new = Dataset(old.name, staged, rebuild(old, staged / "data", users))
    if (sources := old.folder / "data" / SOURCES).exists():
        shutil.copy(sources, staged / "data")
    with open_runner(new, config.tune.workers, config.tune.scheduler) as runner:
        if failures := fit_and_save(runner, [each.choice for each in finals.values()], final=True):
            raise ToccfError(" ".join(failures.values()))
    # The next refresh scores the lists under the rules with which they were sent.
    remaining = set(read_user_ids(staged / "data"))
    for name, model in finals.items():
        folder = model_folder(new, name, final=True)
        if snapshot := snapshots.read_snapshot(model.folder):
            snapshots.write_snapshot(folder, snapshot)
        if lists := snapshots.read_item_lists(model.folder):
            snapshots.write_item_lists(folder, {k: v.among(remaining) for k, v in lists.items()})
    return new
