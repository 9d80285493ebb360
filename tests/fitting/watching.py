"""The command as a process of its own, watched from inside and killed at an exact point.

    python watching.py LOG RENAMES ARGUMENT...

Each segment is one epoch and leaves a line in LOG. The process sends itself SIGKILL just before
its RENAMES-th rename, which is how every write ends; 0 means never.
"""

import itertools
import json
import os
import signal
import sys


def recording(advance, note):
    """Wrap the trial function so that it tells `note` what each setting did."""

    def recorded(segment, data, stop):
        lanes = advance(segment, data, stop)
        for params, lane in zip(segment.settings, lanes, strict=True):
            identity = {"kind": segment.kind, "seed": segment.seed, "params": params.model_dump()}
            note(identity | {"from": segment.epoch, "to": lane.epoch, "scored": bool(lane.metrics)})
        return lanes

    return recorded


def appending_to(path):
    def note(entry):
        with open(path, "a") as file:  # noqa: PTH123
            file.write(json.dumps(entry) + "\n")

    return note


def main(log, fatal_rename, *arguments):
    from toccf_cli.cli.main import main
    from toccf_cli.fitting import runner, workers

    renames = itertools.count(1)

    def kill(event, details):
        ours = event == "os.rename" and "__pycache__" not in str(details[0])
        if ours and next(renames) == int(fatal_rename):
            os.kill(os.getpid(), signal.SIGKILL)

    runner.SEGMENT_SECONDS = 0
    workers.advance = recording(workers.advance, appending_to(log))
    sys.addaudithook(kill)
    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    main(*sys.argv[1:])
