"""Renames the trials, checkpoints and lists of formats 1 and 2, each when it is first asked for.

They cannot all be renamed when the data set is opened. Their names are hashes of data that may be
long gone and of the parameters that differed from the defaults, which only a plugin's code knows.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.data.tasks import FitData
from toccf_cli.models.plugins.references import without_folder
from toccf_cli.models.settings import Setting
from toccf_cli.store.encoding import Damaged, digest, read_json, write_json
from toccf_cli.store.workdir import visible

NOTE = ".older-trials.json"
PROTOCOL_VERSION = 1  # the only one that those formats had
PREFIX = 8  # characters of the data's key with which a file's name starts


def write_note(folder: Path, format_1_names: Mapping[str, Sequence[str]]) -> None:
    """Marks a data set as having files with older names.

    `format_1_names` maps a view's key to the values that identified the view in format 1.
    """
    earlier = OlderNames.of(folder)
    write_json(folder / NOTE, {"views": {**(earlier.views if earlier else {}), **format_1_names}})


@dataclass(frozen=True)
class OlderNames:
    """Works out the names that a converted data set's cached files used to have."""

    folder: Path
    views: Mapping[str, Sequence[str]]  # the `format_1_names` of `write_note`

    @classmethod
    def of(cls, folder: Path) -> "OlderNames | None":
        """Reads the note that `write_note` left. Returns None if the data was never converted."""
        with suppress(Damaged, KeyError):
            return cls(folder, read_json(folder / NOTE)["views"])
        return None

    def rename_run(self, setting: Setting, data: FitData, new: str) -> None:
        """Gives a run's checkpoints and backtest lists the key `new`."""
        older = tuple(f"{key}-" for key in self._run_keys(setting, data))
        for cache in ("checkpoints", "backtest/lists"):
            for path in (p for p in visible(self.folder / cache) if p.name.startswith(older)):
                _rename(path, f"{new}-{path.name.split('-', 2)[2]}")

    def rename_outcome(self, setting: Setting, data: FitData, new: str) -> None:
        """Gives the file of a trial's scores the key `new`."""
        run, *format_1_run = self._run_keys(setting, data)
        format_2_run = f"{run[:PREFIX]}-{digest(run, [task.key for task in data.tasks])}"
        for key in (format_2_run, *format_1_run):
            _rename(self.folder / "trials" / f"{key}-{setting.epochs}.json", f"{new}.json")

    def rename_journal(
        self, search: Sequence[object], fit_data: Sequence[FitData], fingerprint: str, new: str
    ) -> None:
        """Gives the journal of a TPE search its new name.

        A journal holds the points that TPE asked for, and `search` is the values that were hashed
        into its older name. That name knew the task on `valid` only by the split's `fingerprint`.
        """
        data_key = fingerprint if len(fit_data) == 1 else fit_data[-1].view.key
        older = f"{data_key[:PREFIX]}-{digest(*search)}.json"
        _rename(self.folder / "searches" / "tpe" / older, new)

    def _run_keys(self, setting: Setting, data: FitData) -> list[str]:
        """Returns the run's key in format 2 and, if format 1 built the same view, in format 1."""
        code = (
            without_folder(setting.kind),
            *(algorithm.version for algorithm in setting.algorithms),
        )
        epochs = {setting.algorithm.epochs or ""}
        changed = setting.params.model_dump(exclude=epochs, exclude_defaults=True)
        view_names = [[data.view.key], *filter(None, [self.views.get(data.view.key)])]
        return [
            f"{name[0][:PREFIX]}-{digest([*name, PROTOCOL_VERSION], code, changed, setting.seed)}"
            for name in view_names
        ]


def _rename(path: Path, name: str) -> None:
    with suppress(OSError):  # there is no such file, or another command was quicker
        path.rename(path.with_name(name))
