"""Loads a plugin by running the code that FILE.py:NAME or module:NAME names, and nothing else."""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from toccf_cli.errors import UsageError
from toccf_cli.models.plugins.code_hash import code_hash
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.event_log import CATALOG_METHODS
from toccf_cli.models.plugins.metric_definition import MetricDefinition
from toccf_cli.models.plugins.references import IN_PYTHON, absolute_reference, relative_reference
from toccf_cli.models.plugins.source_files import file_hash, is_installed, source_modules
from toccf_cli.models.plugins.user_errors import user_code

Defined = TypeVar("Defined", Definition, MetricDefinition)


@dataclass(frozen=True, eq=False)
class Plugin(Generic[Defined]):
    """Holds the loaded definition of a model or a metric, and where its code came from."""

    definition: Defined
    kind: str  # the reference with its path in full
    label: str
    source: str  # a hash of the code, which changes if it is edited but not if it is moved
    files: Mapping[str, str] = field(default_factory=dict)  # each source file's hash, by path
    modules: tuple[str, ...] = ()  # the user's own modules, which a cluster's worker may lack
    reads_catalog: bool = False  # whether its code names a method that reads the table of items


_loaded: dict[tuple[str, str, type], Plugin[Any]] = {}  # by kind, source and class of definition


def looks_like_reference(text: str) -> bool:
    """Tells whether the text is meant to name a plugin, and not a label or a folder.

    It runs no code.
    """
    location, colon, name = text.rpartition(":")
    if location.endswith(".py") or (not colon and text.endswith(".py") and Path(text).is_file()):
        return True
    if not all(part.isidentifier() for part in [*location.split("."), name]):
        return False
    with _fresh_imports(Path.cwd(), []):
        return location in sys.modules or bool(importlib.util.find_spec(location.split(".")[0]))


def load(text: str) -> Plugin[Definition]:
    """Loads the model that a reference names."""
    return load_as(Definition, text)


def load_as(wanted: type[Defined], text: str) -> Plugin[Defined]:
    """Loads the plugin that a reference names. Its code runs again only if it has been edited.

    `wanted` is the class of its definition, which tells a model from a metric.
    """
    kind = absolute_reference(text, Path.cwd())
    location, _, name = kind.rpartition(":")
    if not (location and name.isidentifier()):
        raise UsageError(
            f"{text!r} does not name a {wanted.noun}; write FILE.py:NAME or module:NAME, where "
            f"NAME is the variable that holds the result of toccf.define_{wanted.noun}."
        )
    is_file = location.endswith(".py")
    module, path, root = _find_file(Path(location)) if is_file else _find_module(location, text)
    paths = source_modules(module, path, root)
    hashes = {imported: file_hash(file) for imported, file in paths.items()}
    contents = [name, hashes[module], sorted(item for item in hashes.items() if item[0] != module)]
    source = hashlib.sha256(repr(contents).encode()).hexdigest()[:20]
    key = kind, source, wanted
    if key not in _loaded:
        user_modules = [imported for imported, file in paths.items() if not is_installed(file)]
        loaded_before = any(known == kind for known, *_ in _loaded)
        with (
            _fresh_imports(root, list(paths) if loaded_before else user_modules),
            user_code(f"Loading {relative_reference(kind)}"),
        ):
            loaded = _run_file(module, path) if is_file else importlib.import_module(module)
        definition = _definition_in(loaded, wanted, name, relative_reference(location))
        stem = path.stem if is_file else module.rpartition(".")[2]
        label = definition.name or stem
        files = {str(paths[imported]): value for imported, value in hashes.items()}
        code = b"".join(path.read_bytes() for path in paths.values())
        reads_catalog = any(f".{method}".encode() in code for method in CATALOG_METHODS)
        _loaded[key] = Plugin(
            definition, kind, label, source, files, tuple(user_modules), reads_catalog
        )
    return _loaded[key]


def from_definition(definition: Defined) -> Plugin[Defined]:
    """Makes a plugin of a definition that was passed as an object, hashing its code in memory."""
    function = definition.fit if isinstance(definition, Definition) else definition.function
    module = getattr(function, "__module__", "__main__")
    file = getattr(sys.modules.get(module), "__file__", None)
    label = definition.name or (Path(file).stem if file and file.endswith(".py") else None)
    if label is None and isinstance(definition, MetricDefinition):
        label = getattr(function, "__name__", None)
    if label is None:
        noun = definition.noun
        raise UsageError(f"This {noun} has no file to be named after; give define_{noun} a `name`.")
    names: set[str] = set()
    source, modules = code_hash(vars(definition), names)
    paths = [Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in modules]
    files = {str(path.resolve()): file_hash(path) for path in paths if path.is_file()}
    reads_catalog = not names.isdisjoint(CATALOG_METHODS)
    return Plugin(definition, f"{IN_PYTHON}:{label}", label, source, files, modules, reads_catalog)


def _find_file(path: Path) -> tuple[str, Path, Path]:
    """Returns a module name for the file, its path, and the folder to import from."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}; check the path in FILE.py:NAME.")
    # The name is unique, so that it hides no library and no other model's file.
    suffix = hashlib.sha256(bytes(path)).hexdigest()[:8]
    return re.sub(r"\W", "_", f"{path.stem}_{suffix}"), path, path.parent


def _find_module(module: str, text: str) -> tuple[str, Path, Path]:
    """Returns the module's name, its path, and the folder to import from."""
    spec = None
    if all(part.isidentifier() for part in module.split(".")):
        # `python -m` looks in the current folder, and the `toccf` script should do the same.
        with _fresh_imports(Path.cwd(), []), user_code(f"Loading {text}"):
            top = importlib.util.find_spec(module.split(".")[0])
            spec = top and importlib.util.find_spec(module)
    if not (spec and spec.origin and spec.has_location):
        raise UsageError(
            f"{text}: there is no module {module!r}; install it, or name its file as FILE.py:NAME."
        )
    path = Path(spec.origin).resolve()
    return module, path, path.parents[module.count(".") + (path.name == "__init__.py")]


@contextmanager
def _fresh_imports(root: Path, modules: list[str]) -> Iterator[None]:
    """Imports from `root`, ignoring earlier imports of `modules` and writing no bytecode.

    That way the code that runs is the text that was hashed.
    """
    for module in modules:
        sys.modules.pop(module, None)
    importlib.invalidate_caches()
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous_setting
        sys.path.remove(str(root))
        if modules and str(root) not in sys.path:
            sys.path.append(str(root))  # for imports inside functions


def _run_file(name: str, path: Path) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _definition_in(module: ModuleType, wanted: type[Defined], name: str, location: str) -> Defined:
    definition = getattr(module, name, None)
    if isinstance(definition, wanted):
        return definition
    others = [key for key, value in vars(module).items() if isinstance(value, wanted)]
    remedy = f"did you mean {location}:{others[0]}?" if others else None
    remedy = remedy or f"end it with `{name} = toccf.{wanted.usage}`."
    raise UsageError(f"{location} has no {wanted.noun} called {name}; {remedy}")
