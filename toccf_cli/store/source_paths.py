"""Records where a data set's sources are, and finds them again from any current folder."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toccf_cli.addresses import is_url, with_home
from toccf_cli.data.database_tables import engine_of
from toccf_cli.data.options import DataOptions
from toccf_cli.errors import ToccfError
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json

SOURCES = "sources.json"
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".log", ".jsonl", ".ndjson"}


def located(source: str, folders: Sequence[Path]) -> str | None:
    """Returns the absolute form of a path or glob, from the first folder in which it matches.

    A URL is returned as it is, and a source that matches nowhere gives None.
    """
    if is_url(source):
        return source
    source = with_home(source)
    for folder in folders:
        if os.path.lexists(folder / source):
            return str(folder.absolute() / source)
        pattern = str(Path(glob.escape(str(folder.absolute())), source))
        if next(glob.iglob(pattern, recursive=True), None):  # noqa: PTH207
            return pattern
    return None


def sources_of(options: DataOptions) -> list[str]:
    """Returns the log's paths as they were typed: those of --from, or of a ready-made split."""
    return [*options.from_, *options.given_parts.values()]


def with_sources(options: DataOptions, sources: Sequence[str]) -> DataOptions:
    """Replaces the options' sources, given in the order of `sources_of`."""
    if options.given_parts:
        return options.model_copy(update=dict(zip(options.given_parts, sources, strict=True)))
    return options.model_copy(update={"from_": list(sources)})


def note_sources(data: Path, options: DataOptions, dataset_folder: Path) -> None:
    """Stores the sources' full paths in the `data` folder, since the options hold them as typed.

    It also stores them as `nearby`, relative to the work directory's parent in case the project
    moves, and lists as `unended` the text files that lack a final line break.
    """
    full = [located(source, [Path()]) or source for source in sources_of(options)]
    nearby = [path.removeprefix(f"{_project(dataset_folder)}{os.sep}") for path in full]
    note = {"sources": full, "nearby": nearby, "unended": _unended(full)}
    if options.catalog:
        path = located(options.catalog, [Path()]) or options.catalog
        note["catalog"] = [path, path.removeprefix(f"{_project(dataset_folder)}{os.sep}")]
        note["unended_catalog"] = _unended([path])
    write_json(data / SOURCES, note)


def _project(dataset_folder: Path) -> Path:
    """Returns the folder that holds the work directory."""
    return dataset_folder.absolute().parent.parent


def cut_off_files(old_data: Path, new_data: Path) -> list[str]:
    """Returns the new data's text files that end in mid-line, or none if any old one did.

    The arguments are the `data` folders from before and after a refresh.
    """
    if not (old_data / SOURCES).exists():
        return []
    before, now = (read_json(data / SOURCES) for data in (old_data, new_data))
    return now["unended"] if before["sources"] and not before["unended"] else []


def is_catalog_cut_off(old_data: Path, new_data: Path) -> bool:
    """Tells whether the table of items stops within a line, where it did not before."""
    before, now = (
        read_json(data / SOURCES).get("unended_catalog") for data in (old_data, new_data)
    )
    return bool(now and not before)


def source_files(dataset: Dataset) -> list[Path]:
    """Returns the files and folders that the log and the table of items were read from."""
    note = dataset.folder / "data" / SOURCES
    noted = read_json(note) if note.exists() else {}
    paths = (path for key in ("sources", "nearby", "catalog") for path in noted.get(key, []))
    full_paths = (located(path, [_project(dataset.folder)]) for path in paths)
    return [path.resolve() for path in _matches([*filter(None, full_paths)])]


def _matches(sources: Sequence[str]) -> list[Path]:
    patterns = (glob.escape(source) if os.path.lexists(source) else source for source in sources)
    return [Path(match) for p in patterns for match in glob.glob(p, recursive=True)]  # noqa: PTH207


def _unended(sources: Sequence[str]) -> list[str]:
    """Returns the sources' text files that do not end with a line break."""
    matches, unended = _matches(sources), []
    for path in (
        p for match in matches for p in (match.rglob("[!._]*") if match.is_dir() else [match])
    ):
        if path.suffix.lower() in TEXT_SUFFIXES and path.is_file():
            with suppress(OSError), path.open("rb") as file:  # an empty file has no last byte
                file.seek(-1, os.SEEK_END)
                if file.read() not in b"\r\n":
                    unended.append(str(path))
    return sorted(unended)


def find_sources(dataset: Dataset) -> list[str]:
    """Returns the sources' full paths, or fails if one is gone.

    It looks where each was, then beside the work directory, and then in the current folder.
    """
    typed, note = sources_of(dataset.options), dataset.folder / "data" / SOURCES
    noted = read_json(note) if note.exists() else {"sources": typed}
    folders, paths = [_project(dataset.folder), Path()], []
    for source, full, nearby in zip(
        typed, noted["sources"], noted.get("nearby", typed), strict=True
    ):
        places = (located(place, folders) for place in (full, nearby, source))
        if source == "-" or not (path := next(filter(None, places), None)):
            cause = "read from standard input" if source == "-" else f"read from {full}, now gone"
            raise ToccfError(f"{dataset.name!r} was {cause}; name the whole log with --from.")
        paths.append(path)
    return paths


def catalog_is_log(dataset: Dataset) -> bool:
    """Tells whether the table of items was read from the same rows as the log."""
    noted, options = read_json(dataset.folder / "data" / SOURCES), dataset.options
    same_rows = (options.table, options.query) == (options.catalog_table, options.catalog_query)
    return same_rows and "catalog" in noted and noted["sources"] == noted["catalog"][:1]


def find_catalog(dataset: Dataset, sources: Sequence[str]) -> str:
    """Returns the path of the table of items.

    If the table was read from the log's own source, it moves with the log to the new `sources`.
    """
    noted = read_json(dataset.folder / "data" / SOURCES)
    places = noted.get("catalog", [])
    follows = len(sources) == 1 and places and noted["sources"] == places[:1]
    if follows and (catalog_is_log(dataset) or engine_of(sources[0])):
        return sources[0]
    full_paths = (located(place, [_project(dataset.folder), Path()]) for place in places)
    if path := next(filter(None, full_paths), None):
        return path
    cause = f"read from {places[0]}, now gone" if places else "a data frame"
    raise ToccfError(f"The table of items of {dataset.name!r} was {cause}; name it with --catalog.")
