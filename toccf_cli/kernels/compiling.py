"""How kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first call, free of the GIL, cached on disk."""
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
