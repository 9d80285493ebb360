"""Records which users were forgotten, and which data sets still hold them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from toccf_cli.data.forgotten import NOBODY, Forgotten
from toccf_cli.errors import ToccfError
from toccf_cli.store.encoding import Damaged, read_json, write_json

RECORD = "forgotten.json"
REMEDY = "restore it, or delete it and run `toccf forget` with every user who was forgotten"


class ForgetRecord(NamedTuple):
    """Tells which users are forgotten, and where their erasure is not yet complete."""

    users: Forgotten = NOBODY
    unfinished: Sequence[str] = ()  # the names of the data sets that still hold their events


def read_forgotten(workdir: Path) -> ForgetRecord:
    """Returns the work directory's record, which is empty if nobody was forgotten."""
    if not (path := workdir / RECORD).exists():
        return ForgetRecord()
    content = read_json(path, REMEDY)
    try:
        users = Forgotten(str(content["salt"]), frozenset(content["hashes"]))
        return ForgetRecord(users, list(content["unfinished"]))
    except (KeyError, TypeError):
        raise Damaged(path, REMEDY) from None


def write_forgotten(workdir: Path, record: ForgetRecord) -> None:
    users = {"salt": record.users.salt, "hashes": sorted(record.users.hashes)}
    write_json(workdir / RECORD, users | {"unfinished": list(record.unfinished)})


def require_same_forgotten(workdir: Path, users: Forgotten) -> None:
    """Stops a command whose data may hold users who were forgotten after it began.

    `users` are those who were already forgotten when it began.
    """
    if read_forgotten(workdir).users != users:
        raise ToccfError("Users were forgotten while this command ran; run it again.")
