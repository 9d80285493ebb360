"""The work directory and its data sets, which several processes may use at once."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock

from toccf_cli import atomic
from toccf_cli.config.schema import Config
from toccf_cli.data.manifest import Manifest
from toccf_cli.data.options import DataOptions
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.prepared_data import load_task, load_view, read_manifest

log = logging.getLogger(__name__)

# What a model is fitted on: `train`; `train` and `valid` together; or every event.
Basis = Literal["train", "refit", "everything"]

LATEST = ".latest"


def check_name(name: str, what: str) -> str:
    """Names become folders and files, so one must be a single visible part of a path."""
    plain = name.isprintable() and name == name.strip() and not set(name) & set("/\\")
    if not plain or name[:1] in ("", ".") or len(name.encode()) > 120:
        raise UsageError(
            f"{name!r:.60} cannot name a {what}; use up to 120 printable bytes, "
            "with no slash and no leading dot."
        )
    return name


def workdir_of(config: Config) -> Path:
    return Path(config.workdir or os.environ.get("TOCCF_WORKDIR") or "toccf-work")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Held only while a data set's files are read or swapped, never during a fit."""
    with FileLock(folder.absolute() / ".lock", is_singleton=True):
        for parent in (folder, folder / "models", folder / "final"):
            atomic.recover(parent)
        yield


def visible(folder: Path) -> list[Path]:
    """The folder's entries in order, without the scratch files of writes under way."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(entry for entry in entries if not entry.name.startswith("."))


def dataset_names(workdir: Path) -> list[str]:
    # A `prepare` moves `data` aside and puts the new one in, perhaps between two of these looks.
    places = ("data", ".previous-data", "data")
    return [
        folder.name
        for folder in visible(workdir)
        if any((folder / place).is_dir() for place in places)
    ]


@dataclass(frozen=True)
class Dataset:
    """One version of a prepared data set. Parts are loaded once, when first needed."""

    name: str
    folder: Path
    manifest: Manifest
    _tasks: dict[str, Task] = field(default_factory=dict)
    _bases: dict[str, View] = field(default_factory=dict)

    @classmethod
    def open(cls, name: str, folder: Path) -> "Dataset":
        atomic.sweep(folder)
        with locked(folder):
            return cls(name, folder, read_manifest(folder / "data"))

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def results(self) -> Path:
        return self.folder / "results"

    @property
    def keeps_repeats(self) -> bool:
        return self.manifest.options.repeats == "keep"

    @contextmanager
    def unchanged(self, basis: Basis = "train") -> Iterator[None]:
        """Lock the data set, which must still be the version that this process opened."""
        with locked(self.folder):
            if _version(read_manifest(self.folder / "data"), basis) != self.version(basis):
                raise ToccfError(
                    f"{self.name!r} was prepared again with other data while this command ran; "
                    "run the command again."
                )
            yield

    def version(self, basis: Basis) -> tuple[str, str]:
        return _version(self.manifest, basis)

    def differing_options(self, options: DataOptions) -> list[str]:
        """Those given with other values than at `prepare`. Paths vary too much to compare."""
        given = options.model_fields_set - {"name", "as_", "from_", "train", "valid", "test"}
        used = self.manifest.options
        return sorted(key for key in given if getattr(options, key) != getattr(used, key))

    def basis_for(self, on: str) -> Basis:
        return "refit" if on == "test" and self.manifest.refits else "train"

    def task(self, on: Literal["valid", "test"]) -> Task:
        if on not in self._tasks:
            with self.unchanged():
                self._tasks[on] = load_task(self.folder / "data", on)
            self._bases.setdefault(self.basis_for(on), self._tasks[on].train)
        return self._tasks[on]

    def events(self, basis: Basis) -> View:
        if basis not in self._bases:
            with self.unchanged(basis):
                self._bases[basis] = load_view(self.folder / "data", basis)
        return self._bases[basis]


def _version(manifest: Manifest, basis: Basis) -> tuple[str, str]:
    # Events that the split dropped are part of `everything`, and no fingerprint covers them.
    return manifest.fingerprint, manifest.source_hash if basis == "everything" else ""


def open_dataset(config: Config, name: str | None = None) -> Dataset:
    """The named data set, else the config's, else the one prepared last."""
    workdir = workdir_of(config)
    names = dataset_names(workdir)
    if not names:
        raise ToccfError(f"No data set is prepared in {workdir}; run `toccf prepare` first.")
    if name is None:
        name = config.data.as_ or config.data.name or latest_name(workdir) or names[0]
    if check_name(name, "data set") not in names:
        raise ToccfError(
            f"{name!r} is not prepared in {workdir}, which has {', '.join(names)}; "
            "run `toccf prepare` first, or choose another with -d."
        )
    dataset = Dataset.open(name, workdir / name)
    log.info("Data set: %s%s", name, " (synthetic)" if dataset.manifest.synthetic else "")
    meant = (config.data.as_ or config.data.name) in (name, None)
    if meant and (keys := dataset.differing_options(config.data)):
        log.warning(
            "%r was not prepared with this %s; `toccf prepare -c` applies the config's.",
            name,
            ", ".join(f"data.{key}" for key in keys),
        )
    return dataset


def open_datasets(config: Config, names: Sequence[str]) -> list[Dataset]:
    """The named data sets, else all."""
    if names:
        return [open_dataset(config, name) for name in names]
    workdir = workdir_of(config)
    return [Dataset.open(name, workdir / name) for name in dataset_names(workdir)]


def latest_name(workdir: Path) -> str | None:
    path = workdir / LATEST
    return path.read_text(encoding="utf-8") if path.exists() else None
