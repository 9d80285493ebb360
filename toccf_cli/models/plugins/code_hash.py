"""Hashes code that is in memory, as in a notebook, where no file says what will run."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy.sparse import csr_array, issparse

from toccf_cli.models.plugins.source_files import is_installed, is_library

_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath, np.generic)
_METHODS = (FunctionType, classmethod, staticmethod, property, cached_property)


def code_hash(start: object, names: set[str] | None = None) -> tuple[str, tuple[str, ...]]:
    """Returns a hash of the user's code and values that `start` can reach, and their modules.

    The global and attribute names that this code uses are added to `names`. Arrays and containers
    are hashed by their content. A function or class from a library is hashed only by its name, and
    any other object from one by its type.
    """
    digest, modules = hashlib.sha256(), set()
    seen: dict[int, tuple[int, object]] = {}  # keeps the values alive, so that no `id` is reused

    def visit(value: Any) -> None:
        if isinstance(value, _PLAIN):
            digest.update(f"{value!r},".encode())
            return
        # The compiler may or may not merge equal constants, so their identity must not count.
        if not isinstance(value, tuple | frozenset | CodeType):
            if id(value) in seen:
                digest.update(f"#{seen[id(value)][0]},".encode())
                return
            seen[id(value)] = len(seen), value
        if names is not None and isinstance(value, CodeType):
            names.update(value.co_names)
        if _is_user_module(module := _module_of(value)):
            modules.add(module)
        digest.update(f"{type(value).__name__}(".encode())
        for part in _parts(value, _is_user_module(module)):
            visit(part)
        digest.update(b")")

    visit(start)
    return digest.hexdigest()[:20], tuple(sorted(modules - {"__main__"}))


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _is_user_module(module: str) -> bool:
    if module == "__main__" or is_library(module):
        return module == "__main__"
    file = getattr(sys.modules.get(module), "__file__", None)
    return not is_installed(Path(file).resolve()) if file else module not in sys.modules


def _parts(value: Any, is_user_code: bool) -> list[Any]:
    """Returns the values that the hash of `value` is made from."""
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return [str(value.dtype), value.shape, content]
    if issparse(value):
        matrix = csr_array(value)
        return [matrix.shape, matrix.data, matrix.indices, matrix.indptr]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, ModuleType):
        return _members(value) if is_user_code else [value.__name__]
    if isinstance(value, type):
        return _class_parts(value) if is_user_code else [value.__qualname__]
    if isinstance(value, FunctionType) and is_user_code:
        used = [(n, value.__globals__[n]) for n in _names(value.__code__) if n in value.__globals__]
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure_values, used]
    if callable(value) and hasattr(value, "__wrapped__"):  # a cache, a compiler or the like
        return [value.__wrapped__]
    if isinstance(value, classmethod):
        return [value.__func__]
    return [type(value), *_members(value)] if is_user_code else [getattr(value, "__name__", None)]


def _class_parts(cls: type) -> list[Any]:
    methods = [item for item in vars(cls).items() if isinstance(item[1], _METHODS)]
    defaults = []
    if issubclass(cls, BaseModel):
        fields = cls.model_fields.items()
        defaults = [(name, f.get_default(call_default_factory=True)) for name, f in fields]
    # Libraries put their bookkeeping in a class's private attributes.
    public = [item for item in _members(cls) if not item[0].startswith("_")]
    return [cls.__name__, cls.__bases__, methods, defaults, public]


def _members(value: object) -> list[Any]:
    return [item for item in getattr(value, "__dict__", {}).items() if not item[0].startswith("__")]


def _names(code: CodeType) -> Iterator[str]:
    """Yields the global and attribute names that the code uses, in nested functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
