"""Reads the fresh events of `recommend --history` in the same way as the log was read."""

import logging

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.checks import check_positives
from toccf_cli.data.read.database import session
from toccf_cli.data.read.dropped_rows import check_conditions
from toccf_cli.data.read.frames import Frame, stage_frame
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.side_tables import without_prepare_flags
from toccf_cli.data.read.sources import Walk
from toccf_cli.data.read.staging import stage
from toccf_cli.data.read.tables import head, open_table
from toccf_cli.data.read.targets import mark_targets
from toccf_cli.data.signals import KIND
from toccf_cli.errors import ToccfError

log = logging.getLogger(__name__)


def read_history(
    source: list[str] | Frame, like: DataOptions
) -> tuple[Array, Array, Array | None, Array | None]:
    """Returns each event's user, item, time and kind, sorted by user and then in the file's order.

    `like` holds the options that the log was prepared with. The times are None if the file has no
    column for them. A target's kind is the empty string, and the kinds are None if all events are
    targets.
    """
    like = like.model_copy(update={"order": None, "value": None, "segment": None})
    without_source_options: dict[str, object] = {"sheet": [], "table": None, "query": None}
    with session() as (db, scratch), without_prepare_flags():
        if isinstance(source, list):
            files, label = (
                stage(source, Walk(None, scratch), like.model_copy(update=without_source_options)),
                ", ".join(source),
            )
        else:
            files, label = [stage_frame(db, source, scratch)], "the data frame"
        tables = []
        for file in files:
            fits = file.kind == "text" and like.separator and like.separator in "".join(head(file))
            separator = like.separator if fits else None
            tables.append(
                (open_table(db, file, like.column_names(), separator, not like.no_quotes), 0)
            )
        reader = Reader(db, like.model_copy(update={"ties": "file"}), lenient=True)
        events = mark_targets(reader, reader.read(tables)[0])[0]
        # This call's warnings are ignored, since a short file may lack some values of --where.
        check_conditions(reader)
        check_positives(reader)
    # Maps whether a file has times to the name of one such file.
    timed = {"time" in plan.roles: plan.table.label for plan in reader.plans}
    if len(timed) > 1:
        raise ToccfError(
            f"{timed[True]} has times but {timed[False]} has none; give both or neither."
        )
    for reason, count in reader.dropped():
        if count:
            log.info("Dropped %s of the rows in %s: %s.", f"{count:,}", label, reason)
    if len(events) == 0:
        raise ToccfError(f"No event is left in {label}; add rows with a user and an item.")
    users, items = events.user_ids[events.users], events.item_ids[events.items]
    # The two inner sorts give each user's rank by ID.
    order = np.argsort(np.argsort(np.argsort(events.user_ids))[events.users], kind="stable")
    kinds = events.labels[KIND][events.columns[KIND][order]] if KIND in events.columns else None
    return (
        users[order],
        items[order],
        events.times[order] if True in timed else None,
        kinds,
    )
