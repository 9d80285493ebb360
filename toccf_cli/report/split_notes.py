"""Describes a data set's split: what was held out, what was learnt from, and what can leak.

Throughout, `held_out` names the part that is scored: "valid" or "test".
"""

from toccf_cli.data.manifest import Manifest
from toccf_cli.data.prefixes import STEP
from toccf_cli.report.dataset_table import split_name

MANY_TIED = 0.05  # tables note the order of ties if over this share of events has a cut's time


def describe_split(manifest: Manifest) -> list[str]:
    """Says how the parts were made, how `valid` is used, and how ties are ordered."""
    core = core_note(manifest.options.core)
    notes = _parts(manifest), core, _use_of_valid(manifest), _order_of_ties(manifest)
    return [note for note in notes if note]


def split_notes(manifest: Manifest, held_out: str) -> list[str]:
    """Returns what a reader must know to compare a table's figures with others."""
    options, split = manifest.options, split_name(manifest)
    notes: list[str | None] = [" ".join(leaks(manifest, held_out))]
    if options.every_target:
        notes.append(_every_target(manifest, held_out))
    elif split == "next-item":
        notes.append(
            "Next-item split: a user's target is their last event in the period, and all that "
            "they did before it is their history."
        )
    if options.horizon is not None:
        notes.append(f"The {held_out} part is one period of {options.horizon}.")
    if options.valid_as is not None and held_out == "test":
        notes.append(_use_of_valid(manifest))
    return [note for note in (*notes, ties_note(manifest)) if note]


def leaks(manifest: Manifest, held_out: str) -> list[str]:
    """Returns a sentence on each way in which the models see events later than their targets."""
    notes = _leak_of_split(manifest, held_out), core_note(manifest.options.core)
    return [note for note in notes if note]


def core_note(core: int) -> str | None:
    """Warns that the log was cut to its k-core before the split, or returns None if it was not."""
    if core < 2:
        return None
    return (
        f"--core {core} looks at the future: the whole log, held-out events "
        "included, decided which users and items are kept."
    )


def _leak_of_split(manifest: Manifest, held_out: str) -> str | None:
    split = split_name(manifest)
    if manifest.options.task_kind.last_out:
        return (
            f"The {split} split lets the future leak: models learn from other users' events "
            "that are later than the ones they are scored on."
        )
    role = manifest.options.valid_role
    if split == "paper" and manifest.has_valid and held_out == "test" and role != "unused":
        return (
            f"--valid-as {role} lets the future leak: under the paper's split, valid covers the "
            "period that is tested."
        )
    return None


def ties_note(manifest: Manifest) -> str | None:
    """Says how events with equal times are ordered, or returns None if that hardly matters."""
    options = manifest.options
    events = sum(part.events for part in manifest.parts.values())
    matters = options.task_kind.next_event or manifest.tied_at_cut > MANY_TIED * events
    return _order_of_ties(manifest) if matters or options.ties == "file" else None


def _order_of_ties(manifest: Manifest) -> str:
    ties = manifest.options.ties
    order = "the file's order" if ties == "file" else "a seeded random order"
    return f"Events with the same time are in {order} (--ties {ties})."


def _parts(manifest: Manifest) -> str:
    """Says how the log was divided into train, valid and test."""
    options, split = manifest.options, split_name(manifest)
    if split == "given":
        return (
            "The parts were given as separate files. Where they overlap in time, the future "
            "leaks into training."
        )
    if options.task_kind.last_out:
        unit = "event" if split == "last-out" else "order"
        return (
            f"Each user's last {unit} is test and the one before is valid. The parts overlap in "
            "time, so the future leaks from one user to another."
        )
    if split == "paper" and manifest.has_valid:
        return (
            "The earliest events are train; the later ones are dealt at random into valid and "
            "test, as in the TOCCF paper. The two cover the same period, so parameters are chosen "
            "with a view of the time they are tested on. --horizon or --split chronological "
            "avoids that."
        )
    words = (
        "The parts follow one another in time, so nothing is learnt or chosen from the period "
        "that is tested."
    )
    if options.horizon is not None:
        words += (
            f" The log is cut into periods of {options.horizon}, counted back from its end: test "
            "is the last, and valid the one before. Tuning can pool valid with earlier periods, "
            "each with a fit of its own."
        )
    if options.every_target:
        words += f" {_every_target(manifest, 'test')} The models learn only from before the cut."
    elif split == "next-item":
        words += (
            " A user's target is their last event in the period. Their list is made from all "
            "that they did before it, although the models learn only from events before the cut."
        )
    return words


def _every_target(manifest: Manifest, held_out: str) -> str:
    """Says what the targets and histories are under --targets every."""
    words = (
        "Each event of the period that has a history is a target, with all that came before it as "
        "that history. Each target counts as a user, and intervals resample whole users."
    )
    if shortened := manifest.parts[held_out].shortened:
        words += (
            f" For {shortened:,} targets, models see only the latest {STEP} to {2 * STEP - 1} "
            "events of a longer history."
        )
    return words


def _use_of_valid(manifest: Manifest) -> str | None:
    if not manifest.has_valid:
        return None
    role = manifest.options.valid_role
    use = {
        "refit": "the models are refitted on train and valid together",
        "history": "the models learn from train alone, and valid joins the users' histories",
        "unused": "the models learn from train alone, and valid is in no user's history",
    }[role]
    return f"For test, {use} (--valid-as {role})."
