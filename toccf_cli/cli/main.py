"""Declares the `toccf` command, and turns every error into a sentence and an exit code.

Commands import what they need when they run, so that `--help` loads nothing but Click.
"""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from contextlib import suppress
from threading import Timer
from typing import Any, NoReturn, TextIO

import click

from toccf_cli.addresses import refuse_passwords_in
from toccf_cli.cli import (
    backtest_command,
    compare_commands,
    export_command,
    fit_commands,
    forget_command,
    housekeeping,
    list_commands,
    prepare_command,
    refresh_command,
    run_command,
    sweep_command,
)
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.garbage import fewer_collections
from toccf_cli.version import __version__

INTERRUPTED = 130  # the shell's exit code for Ctrl-C
CLEAN_UP_SECONDS = 0.7  # how long the process may take to unwind after Ctrl-C
# These commands exist only for their output, so they stop when the pipe that reads it is closed.
LISTING_COMMANDS = ("recommend", "similar", "audience")


class ForgivingStream(io.FileIO):
    """Discards what cannot be written to stdout or stderr, so that the work goes on."""

    def __init__(self, descriptor: int, forgiven: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.forgiven = forgiven  # the kind of error that a write ignores

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except self.forgiven:
            return len(data)


def _forgiving(stream: TextIO | None, forgiven: type[OSError]) -> TextIO:
    """Returns a stream like the given one, whose writes never fail with a `forgiven` error."""
    if stream is None:  # closed by the shell
        return io.StringIO()
    if stream.isatty():
        return stream
    buffer = io.BufferedWriter(ForgivingStream(stream.fileno(), forgiven))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


class Notes(logging.Handler):
    """Prints each log message once on stderr, over any progress bar.

    Of the messages that share a `topic` attribute, only the first is printed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if (topic := getattr(record, "topic", text)) not in self.shown:
            self.shown.add(topic)
            click.echo(("\r\033[K" if sys.stderr.isatty() else "") + text, err=True)


class Commands(click.Group):
    """Lists the commands in the order in which they are used, and reports their errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Checked before parsing, since Click's error for any flag could print the password.
        try:
            refuse_passwords_in(args)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """Runs the command with its log on stderr, and turns an error into an exit code."""
        log, notes = logging.getLogger("toccf_cli"), Notes()
        log.setLevel(logging.INFO)
        log.addHandler(notes)
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, BrokenPipeError) and ctx.invoked_subcommand in LISTING_COMMANDS:
                # The pipe's reader has closed it, as in `toccf recommend | head`.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return
            if isinstance(error, KeyboardInterrupt) or _interrupt_timer.is_alive():
                _leave_interrupted()
            if os.environ.get("TOCCF_DEBUG"):
                raise
            click.echo(f"Error: {_error_message(error)}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)
        finally:
            log.removeHandler(notes)


def _error_message(error: BaseException) -> str:
    """Says what went wrong, and what to do about it."""
    if isinstance(error, ToccfError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory; use fewer --workers, a smaller model or less data, and run again."
    if isinstance(error, OSError):
        disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or error.errno is None
        remedy = "free some disk space" if disk_full else "check the path and its permissions"
        place = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror or error}{place}; {remedy}, and run the command again."
    return f"toccf has a fault ({error!r}); please report it, with the output under TOCCF_DEBUG=1."


def _leave_interrupted() -> NoReturn:
    """Ends the process at once, after Ctrl-C."""
    # Every write is atomic, so there is no need to wait for threads inside a library.
    with suppress(OSError):
        os.write(2, b"\nInterrupted. Finished work is kept; the same command carries on.\n")
    os._exit(INTERRUPTED)


_interrupt_timer = Timer(CLEAN_UP_SECONDS, _leave_interrupted)


def _on_interrupt(*_: Any) -> NoReturn:
    # Libraries may swallow or rename the exception; the timer ends the process regardless.
    if not _interrupt_timer.is_alive():
        _interrupt_timer.start()
    raise KeyboardInterrupt


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="toccf")
def toccf() -> None:
    """Experiments in time-aware top-N recommendation from one-class feedback.

    \b
    Examples:
      toccf run demo
      toccf prepare shop --from orders.csv && toccf tune && toccf evaluate
    """


for _command in (
    *(run_command.run, prepare_command.prepare, fit_commands.train, fit_commands.tune),
    *(
        compare_commands.evaluate,
        compare_commands.report,
        backtest_command.backtest,
        sweep_command.sweep,
        export_command.export,
        list_commands.recommend,
        list_commands.similar,
        list_commands.audience,
        refresh_command.refresh,
        forget_command.forget,
    ),
    *(housekeeping.status, housekeeping.datasets, housekeeping.models, housekeeping.init),
):
    toccf.add_command(_command)


def main() -> None:
    """Runs the command line in a process of its own."""
    # Workers are the only source of parallelism. BLAS reads these when it is loaded.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable] = "1"
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_interrupt)
    atexit.register(gc.freeze)  # spares each command a tenth of a second of needless collecting
    # Neither the work nor the exit code depends on whether anybody still reads stderr.
    sys.stderr = _forgiving(sys.stderr, OSError)
    if not any(word in LISTING_COMMANDS for word in sys.argv[1:2]):
        sys.stdout = _forgiving(sys.stdout, BrokenPipeError)
    with fewer_collections():
        toccf(prog_name="toccf")
