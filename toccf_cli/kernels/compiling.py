"""Compiles kernels with Numba, and caches the machine code on disk."""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import caching, serialize
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

_DIGEST_SIZE = hashlib.sha256().digest_size


def kernel(function: F) -> F:
    """Compiles a function on its first call. It then releases the GIL, and is cached on disk."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = _KernelCache(function)
    return cast(F, compiled)


def inlined(function: F) -> F:
    """Compiles a helper that is inlined into its callers, which must be compiled code too.

    The helper cannot allocate or return arrays, and in exchange it does no reference counting. Its
    multiplications and additions may be fused.
    """
    compiler = numba.njit(
        error_model="numpy",
        fastmath={"contract"},
        forceinline=True,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=True,
        _nrt=False,
    )
    return cast(F, compiler(function))


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps Numba's `intrinsic` for mypy. `typer` returns a signature and an LLVM emitter."""
    return cast(Callable[..., Any], extending.intrinsic(typer))


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """Stores one checksummed file per kernel, signature and CPU, in Numba's usual folder.

    This rests on Numba's private classes, because no public option does the job. With `cache=True`,
    Numba runs stale code after an edit to a callee in another file, fails on import without a
    writable folder, and fails on a damaged file. Its files also share an index, which two processes
    can write at once.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__name__}"
        self._sources = _hash_sources(Path(function.__code__.co_filename).parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Returns the cached code for these argument types, or None to make Numba compile it."""
        # Cached code needs only Numba's runtime. Numba's own cache sets up the whole compiler here,
        # which would add a third of a second to every command.
        rtsys.initialize(context)
        # Numba raises RuntimeError if it finds no writable folder.
        with suppress(OSError, RuntimeError):
            store = caching.CompileResultCacheImpl(self._function)
            content = self._path(store, signature, context.codegen()).read_bytes()
            digest, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if hashlib.sha256(code).digest() == digest:
                return store.rebuild(context, pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Stores newly compiled code, and deletes the kernel's files from other sources."""
        with suppress(OSError, RuntimeError):
            store = caching.CompileResultCacheImpl(self._function)
            if not store.check_cachable(result):
                return
            path = self._path(store, signature, result.codegen)
            code = serialize.dumps(store.reduce(result))
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
            for other in path.parent.glob(f"{self._name}-*"):
                if self._sources not in other.name:
                    other.unlink(missing_ok=True)

    def _path(self, store: Any, signature: Any, codegen: Any) -> Path:
        target = (signature, codegen.magic_tuple(), numba.__version__, sys.version)
        variant = hashlib.sha256(repr(target).encode()).hexdigest()[:16]
        return Path(store.locator.get_cache_path(), f"{self._name}-{self._sources}-{variant}.nbc")


@cache
def _hash_sources(folder: Path) -> str:
    """Hashes a folder's source files, which include every callee of its kernels."""
    digest = hashlib.sha256()
    for source in sorted(folder.glob("*.py")):
        with suppress(OSError):  # such as an editor's dangling lock link
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _announce_compiling() -> None:
    """Logs that compiling has begun. `cache` makes that happen only once."""
    logging.getLogger(__name__).info(
        "Compiling for this CPU; a first run takes a few seconds more."
    )
