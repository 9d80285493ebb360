"""Runs the code that FILE.py:NAME or module:NAME names, and nothing else."""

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

from toccf_cli.errors import UsageError
from toccf_cli.models.plugins.code_hash import code_hash
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.references import IN_PYTHON, absolute_reference, relative_reference
from toccf_cli.models.plugins.source_files import file_hash, is_installed, source_modules
from toccf_cli.models.plugins.user_errors import user_code


@dataclass(frozen=True, eq=False)
class Plugin:
    """A definition, and where it came from."""

    definition: Definition
    kind: str  # the reference with its path in full
    label: str
    source: str  # a hash that every edit changes, and no move does
    files: Mapping[str, str] = field(default_factory=dict)  # the hash of each, by path
    modules: tuple[str, ...] = ()  # those that a cluster's worker cannot be expected to have


_loaded: dict[tuple[str, str], Plugin] = {}  # by kind and source


def looks_like_reference(text: str) -> bool:
    """Whether this is meant as a reference, and not as a label or a folder. It runs nothing."""
    place, colon, name = text.rpartition(":")
    if place.endswith(".py") or (not colon and text.endswith(".py") and Path(text).is_file()):
        return True
    if not all(part.isidentifier() for part in [*place.split("."), name]):
        return False
    with _fresh_imports(Path.cwd(), []):
        return place in sys.modules or bool(importlib.util.find_spec(place.split(".")[0]))


def load(text: str) -> Plugin:
    """An edited source is run afresh."""
    kind = absolute_reference(text, Path.cwd())
    place, _, name = kind.rpartition(":")
    if not (place and name.isidentifier()):
        raise UsageError(
            f"{text!r} does not name a model; write FILE.py:NAME or module:NAME, where NAME is "
            "the variable that holds the result of toccf.define_model."
        )
    is_file = place.endswith(".py")
    module, path, root = _find_file(Path(place)) if is_file else _find_module(place, text)
    paths = source_modules(module, path, root)
    hashes = {own: file_hash(file) for own, file in paths.items()}
    contents = [name, hashes[module], sorted(item for item in hashes.items() if item[0] != module)]
    source = hashlib.sha256(repr(contents).encode()).hexdigest()[:20]
    if (kind, source) not in _loaded:
        local = [own for own, file in paths.items() if not is_installed(file)]
        upgraded = any(known == kind for known, _ in _loaded)
        with (
            _fresh_imports(root, list(paths) if upgraded else local),
            user_code(f"Loading {relative_reference(kind)}"),
        ):
            ran = _run_file(module, path) if is_file else importlib.import_module(module)
        definition = _definition_in(ran, name, relative_reference(place))
        stem = path.stem if is_file else module.rpartition(".")[2]
        label = definition.name or stem
        files = {str(paths[own]): value for own, value in hashes.items()}
        _loaded[kind, source] = Plugin(definition, kind, label, source, files, tuple(local))
    return _loaded[kind, source]


def from_definition(definition: Definition) -> Plugin:
    """A model that was passed as an object. What counts is its code in memory, not any file."""
    module = getattr(definition.fit, "__module__", "__main__")
    file = getattr(sys.modules.get(module), "__file__", None)
    label = definition.name or (Path(file).stem if file and file.endswith(".py") else None)
    if label is None:
        raise UsageError("This model has no file to be named after; give define_model a `name`.")
    source, modules = code_hash(vars(definition))
    paths = [Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in modules]
    files = {str(path.resolve()): file_hash(path) for path in paths if path.is_file()}
    return Plugin(definition, f"{IN_PYTHON}:{label}", label, source, files, modules)


def _find_file(path: Path) -> tuple[str, Path, Path]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}; check the path in FILE.py:NAME.")
    # A name of its own, so that it hides no library and no other model's file.
    suffix = hashlib.sha256(bytes(path)).hexdigest()[:8]
    return re.sub(r"\W", "_", f"{path.stem}_{suffix}"), path, path.parent


def _find_module(module: str, text: str) -> tuple[str, Path, Path]:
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
    """What runs must be the text that was hashed, and no earlier import or bytecode of it."""
    for module in modules:
        sys.modules.pop(module, None)
    importlib.invalidate_caches()
    wrote, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote
        sys.path.remove(str(root))
        if modules and str(root) not in sys.path:
            sys.path.append(str(root))  # for imports inside functions


def _run_file(name: str, path: Path) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _definition_in(module: ModuleType, name: str, place: str) -> Definition:
    found = getattr(module, name, None)
    if isinstance(found, Definition):
        return found
    others = [key for key, value in vars(module).items() if isinstance(value, Definition)]
    remedy = f"did you mean {place}:{others[0]}?" if others else None
    remedy = remedy or f"end it with `{name} = toccf.define_model(Params, fit)`."
    raise UsageError(f"{place} has no model called {name}; {remedy}")
