"""Finds and opens the data sets that a command works on."""

import logging
from collections.abc import Sequence

from toccf_cli.config.schema import Config
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.forgotten import read_forgotten
from toccf_cli.store.opening import open_folder
from toccf_cli.store.workdir import check_name, dataset_names, find_workdir, latest_name

log = logging.getLogger(__name__)


def open_datasets(config: Config, names: Sequence[str] = ()) -> list[Dataset]:
    """Opens the named data sets, else the config's, else the one prepared last."""
    wanted: Sequence[str | None] = names or [options.stored_name for options in config.data]
    return [_open(config, name) for name in dict.fromkeys(wanted)]


def open_dataset(config: Config, names: Sequence[str] = ()) -> Dataset:
    """Opens the one data set of a command that cannot work on several."""
    if len(set(names) or config.data) > 1:
        raise UsageError("This works on one data set at a time; name one with -d.")
    return open_datasets(config, names)[0]


def open_to_score(config: Config, names: Sequence[str] = ()) -> list[Dataset]:
    """Opens the data sets to score, and refuses several if other tools' lists are given."""
    if len(set(names) or config.data) > 1 and config.evaluate.lists:
        raise UsageError(
            "--lists belong to one data set. Score them with a single -d; "
            "later tables of several data sets will include them."
        )
    return open_datasets(config, names)


def open_all(config: Config, names: Sequence[str] = ()) -> list[Dataset]:
    """Opens the named data sets, else every one that can be read."""
    if names:
        return open_datasets(config, names)
    workdir, opened, errors = find_workdir(config.workdir), [], []
    for name in dataset_names(workdir):
        try:
            opened.append(open_folder(name, workdir / name))
        except Damaged as error:
            errors.append(error)
    if errors and not opened:
        raise errors[0]
    for skipped in errors:
        log.warning("Skipped a data set: %s", skipped)
    return opened


def _open(config: Config, name: str | None) -> Dataset:
    workdir = find_workdir(config.workdir)
    names = dataset_names(workdir)
    if not names:
        raise ToccfError(f"No data set is prepared in {workdir}; run `toccf prepare` first.")
    if name is None:
        name = latest_name(workdir) or names[0]
    if check_name(name, "data set") not in names:
        raise ToccfError(
            f"{name!r} is not prepared in {workdir}, which has {', '.join(names)}; "
            "run `toccf prepare` first, or choose another with -d."
        )
    dataset = open_folder(name, workdir / name)
    log.info("Data set: %s%s", name, " (synthetic)" if dataset.manifest.synthetic else "")
    if name in read_forgotten(workdir).unfinished:
        log.warning("Users have not fully left %r yet; `toccf forget` or `refresh` finishes.", name)
    for options in config.data:
        if options.stored_name in (name, None) and (keys := dataset.differing_options(options)):
            log.warning(
                "%r was not prepared with this %s; `toccf prepare -c` applies the config's.",
                name,
                ", ".join(f"data.{key}" for key in keys),
            )
    return dataset
