"""Reports an error in a plugin's code with that code's traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toccf_cli.errors import ToccfError

# Frames from these paths are left out of the traceback, since they are not the user's code.
_HIDDEN_PATHS = (
    str(Path(__file__).parent),
    "<frozen importlib",
    contextmanager.__code__.co_filename,
)


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Turns any exception in the block into a `ToccfError` that says `what` failed.

    The traceback is part of the message, so that it also arrives from a cluster's worker.
    """
    try:
        yield
    except (ToccfError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [f for f in report.stack if not f.filename.startswith(_HIDDEN_PATHS)]
        raise ToccfError(f"{what} failed:\n{''.join(report.format()).rstrip()}") from error
