"""Finds the files that make up a plugin's source, without running any of them."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path


def source_modules(name: str, path: Path, root: Path) -> dict[str, Path]:
    """Finds the module `name` and all that it imports, directly or not, apart from libraries.

    `path` is the module's file, and `root` is the folder that holds it or its outermost package.
    """
    paths, waiting = {name: path}, [name]
    while waiting:
        importer = waiting.pop()
        for imported in _imports(importer, paths[importer]):
            file = None if imported in paths else _locate(imported, root, name.split(".")[0])
            if file:
                paths[imported] = file
                waiting.append(imported)
    return paths


def file_hash(path: Path) -> str:
    # Line endings are ignored, so that a checkout on Windows does not count as an edit.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:20]


def edited(hashes: Mapping[str, str]) -> bool:
    """Tells whether any file has changed. `hashes` maps each path to its earlier hash.

    A missing file does not count, since a saved model may have been copied without its source.
    """
    for path, saved_hash in hashes.items():
        with suppress(OSError):
            if Path(path).is_file() and file_hash(Path(path)) != saved_hash:
                return True
    return False


def is_installed(path: Path) -> bool:
    """Tells whether the path lies in the standard library or among the installed packages."""
    return any(path.is_relative_to(folder) for folder in _library_folders())


def is_library(module: str) -> bool:
    """Tells whether the module is part of Python or toccf, wherever those are installed."""
    return module.split(".")[0] in {"toccf_cli", *sys.stdlib_module_names}


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]


def _imports(name: str, path: Path) -> Iterator[str]:
    """Yields every name that may be a module which this one imports, parent packages included."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # importing it will say so
        nodes = []
    package = name.split(".")[: None if path.name == "__init__.py" else -1]
    dotted = [package]
    for node in nodes:
        if isinstance(node, ast.Import):
            dotted += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            start += node.module.split(".") if node.module else []
            dotted += [[*start, alias.name] for alias in node.names]
    for parts in dotted:
        yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _locate(module: str, root: Path, plugin_package: str) -> Path | None:
    """Finds a module's file, unless it belongs to a library other than the plugin's package."""
    if is_library(module):
        return None
    top = module.split(".")[0]
    for folder in (root, *_folders_holding(top)):
        if top == plugin_package or not is_installed(folder):
            base = folder.joinpath(*module.split("."))
            for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
                if path.is_file():
                    return path
    return None


def _folders_holding(top: str) -> list[Path]:
    """Returns the folders from which Python would import the top-level module `top`."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    files = [spec.origin] if spec.origin and spec.has_location else []
    return [
        Path(location).resolve().parent for location in spec.submodule_search_locations or files
    ]
