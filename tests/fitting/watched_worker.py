"""A preload for `dask worker` that logs what the worker does, and can end it amid a trial."""

import os
import signal
import sys
from pathlib import Path

from fitting.watching import appending_to, recording

from toccf_cli.fitting import cluster


def dask_setup(worker):
    note = appending_to("log")
    recorded = recording(cluster.advance, note)

    def advance(segment, data, stop):
        if Path("doomed").exists() and segment.epoch >= 2:
            note({"died": True})
            os.kill(os.getpid(), signal.SIGKILL)
        return recorded(segment, data, stop)

    def unpickle(plugin, state):
        note({"received": type(state["data"]).__name__})
        plugin.__dict__.update(state)

    def watch_files(event, details):
        if event == "open" and "toccf-work" in str(details[0]):
            note({"opened": str(details[0])})

    cluster.advance = advance
    cluster._DataPlugin.__setstate__ = unpickle
    sys.addaudithook(watch_files)
