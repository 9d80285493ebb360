"""Puts an evaluation's findings and caveats into sentences."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from toccf_cli.evaluation.evaluation import Evaluation
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS, MAIN_GROUPS, family
from toccf_cli.evaluation.metrics import METRICS, everyone
from toccf_cli.evaluation.summary import Column, Summary
from toccf_cli.report.split_notes import leaks, split_notes, ties_note
from toccf_cli.report.tables import Selection, metric_notes
from toccf_cli.report.wording import group_label, history_adjective, listing, significance

MOSTLY_REPEATS = 0.5  # from this share of repeats in a list, accuracy says little about new items
ENOUGH_SEEDS = 5  # with fewer, the seeds' variance is so uncertain that intervals are wide


def with_score(summary: Summary, model: str, column: Column) -> str:
    """Returns words such as "tsl (0.1442)"."""
    return f"{summary.display(model)} ({METRICS[column[1]].format(summary.value(model, column))})"


def best_in(summary: Summary, column: Column) -> str:
    """Returns words such as "the highest NDCG@5"."""
    _, metric, k = column
    return f"the {'highest' if METRICS[metric].sign > 0 else 'lowest'} {summary.label(metric, k)}"


def finding(evaluation: Evaluation, metric: str, k: int) -> str:
    """Says which model leads, and whether the lead is significant."""
    summary, column = evaluation.summary, ("all", metric, k)
    label, users, baseline = summary.label(metric, k), summary.count(column), summary.reference
    (first, *others), best = summary.ranking(column), best_in(summary, column)

    def scored(model: str) -> str:
        return with_score(summary, model, column)

    if not others:
        return f"{scored(first)} is the only model scored, so its {label} has nothing to beat."
    tested = summary if summary.baseline else evaluation.measure([metric], ["all"], k, first)
    tests = tested.differences[column]
    if baseline is not None and baseline != first:
        if gain := tests[first].difference:
            base = summary.value(baseline, column)
            margin = (f"{abs(gain / base):.1%} " if base else "") + (
                "above" if gain > 0 else "below"
            )
            return (
                f"{scored(first)} has {best}, {margin} {scored(baseline)}. "
                f"That gain is {significance(tests[first], users)}."
            )
        first, others = baseline, [model for model in (first, *others) if model != baseline]
    second, lead = scored(others[0]), tests[others[0]]
    if not lead.difference:
        return f"{scored(first)} and {second} tie for {best}."
    opening = (
        f"No model beats {scored(first)} in {label}."
        if first == baseline
        else f"{scored(first)} has {best}."
    )
    return f"{opening} Its lead over the next, {second}, is {significance(lead, users)}."


def caveats(evaluation: Evaluation, metric: str, k: int) -> list[str]:
    """Returns the warnings that belong beside the finding, for a reader who goes no further."""
    summary, manifest = evaluation.summary, evaluation.manifest
    applying = {
        "The data is synthetic.": manifest.synthetic,
        f"Every list keeps to the rules: {evaluation.rules}.": bool(evaluation.rules),
        "These are scores on valid, not test.": evaluation.split == "valid",
    }
    warnings = [caveat for caveat, applies in applying.items() if applies]
    warnings += [f"{leak.partition(':')[0]}." for leak in leaks(manifest, evaluation.split)]
    users = summary.users["all"]
    if (cold := summary.users.get("cold", 0) / users) >= 0.25:
        warnings.append(
            f"{cold:.0%} of the {users:,} users scored have no {warm_user_definition(evaluation)}."
        )
    if ties := ties_note(manifest):
        warnings.append(ties)
    deepest = summary.ks[-1]
    leader, deepest_leader = (summary.ranking(("all", metric, at))[0] for at in (k, deepest))
    if deepest_leader != leader:
        best = best_in(summary, ("all", metric, deepest))
        warnings.append(f"The order depends on K: {summary.display(deepest_leader)} has {best}.")
    if evaluation.task.keep_repeats and "warm" in summary.users:
        shares = evaluation.measure(["repeat-share"], ["warm"], k)
        if (repeats := shares.value(leader, ("warm", "repeat-share", k))) >= MOSTLY_REPEATS:
            warnings.append(
                f"{repeats:.0%} of what {summary.display(leader)} lists for a warm user is "
                "already in that user's history."
            )
    if single := [name for name, seeds in _seed_counts(evaluation).items() if seeds == 1]:
        warnings.append(
            f"Tests of {listing(single)} rest on one seed, and leave out training noise."
        )
    return warnings


def warm_user_definition(evaluation: Evaluation) -> str:
    """Returns words for what a warm user has and a cold one lacks, such as "training events"."""
    fresh = evaluation.task.fresh is not None
    return "earlier events with items that the models know" if fresh else "training events"


def against_baseline(summary: Summary, column: Column) -> str | None:
    """Says which models beat the baseline and which do not, as a table's arrows do."""
    if column not in summary.differences:
        return None
    baseline = summary.reference or summary.ranking(column)[0]
    better, level, worse = (
        [
            summary.display(model)
            for model, test in summary.differences[column].items()
            if METRICS[column[1]].sign * test.verdict == verdict and model != baseline
        ]
        for verdict in (1, 0, -1)
    )
    (group, metric, k), name = column, summary.display(baseline)
    where = f"in {summary.label(metric, k)}"
    if group != "all":
        where += f" for the {group_label(group, summary.users[group])}"
    if not level and not worse:
        return f"Every other model beats {name} significantly {where}."
    if summary.against_best and not level:
        return f"{name} beats every other model significantly {where}."
    winners = _subject(better, "beats", "beat") if better else "No model beats"
    opening = f"{name} leads" if summary.against_best else f"{winners} {name} significantly"
    others = []
    if level:
        others.append(f"{_subject(level, 'does', 'do')} not differ from it significantly")
    if worse:
        others.append(f"{_subject(worse, 'is', 'are')} significantly worse")
    return f"{opening} {where}. {'; '.join(others)}."


def _subject(names: Sequence[str], singular: str, plural: str) -> str:
    """Returns the names with a verb that agrees with them, such as "a and b are"."""
    return f"{listing(names)} {singular if len(names) == 1 else plural}"


def table_notes(
    evaluations: Sequence[Evaluation],
    shown: Selection,
    parameters_note: Callable[[Evaluation], str | None],
) -> list[str]:
    """Returns the notes under a table. Each names its data set, unless it holds for all.

    `parameters_note` words the models' parameters on one data set, as its first note.
    """
    by_dataset = [[*filter(None, [parameters_note(e), *_notes(e, shown)])] for e in evaluations]
    shared = [note for note in by_dataset[0] if all(note in notes for notes in by_dataset)]
    particular = [
        f"[{evaluation.display(evaluation.dataset)}] {note}"
        for evaluation, notes in zip(evaluations, by_dataset, strict=True)
        for note in notes
        if note not in shared
    ]
    return [*particular, *shared]


def _notes(evaluation: Evaluation, shown: Selection) -> list[str | None]:
    """Returns one data set's notes, with None for any that does not apply."""
    summary, notes = evaluation.summary, list[str | None]()
    if shown.lead and METRICS[shown.lead].accuracy:
        groups = [group for group in shown.groups if group in MAIN_GROUPS]
        notes += [against_baseline(summary, (g, shown.lead, shown.ks[0])) for g in groups]
    warm, cold = summary.users.get("warm", 0), summary.users.get("cold", 0)
    notes.append(
        f"Users: {warm:,} warm and {cold:,} cold ({cold / (warm + cold):.0%}). A cold user has no "
        f"{warm_user_definition(evaluation)}."
        if cold
        else f"Users: {warm:,} warm and none cold."
    )
    notes += small_group_notes(summary, shown.groups, history_adjective(evaluation.task))
    notes += [*metric_notes(shown.metrics), *_sample_notes(evaluation, shown)]
    notes += _protocol_notes(evaluation)
    if not summary.baseline and len(summary.models) > 1:
        notes.append("No differences are tested; add -m trending, or name a --baseline.")
    return [*notes, *seed_notes(_seed_counts(evaluation))]


def small_group_notes(
    summary: Summary, groups: Sequence[str], adjective: str = "training"
) -> list[str]:
    """Names the groups that have too few users to trust.

    `adjective` describes a history's items, as in "users with 1 to 4 training items".
    """
    users = summary.users
    # Only warm users can show what personalisation is worth, so their number always matters.
    watched = ["all"] if users["all"] < FEWEST_TRUSTED_USERS else dict.fromkeys([*groups, "warm"])
    few = [group for group in watched if 0 < users.get(group, 0) < FEWEST_TRUSTED_USERS]
    named = [group for group in few if family(group) != "segment"]
    small = [f"the {group_label(group, users[group], adjective)}" for group in named]
    if segments := len(few) - len(named):
        small.append(f"{segments:,} of the segments")
    if not small:
        return []
    return [f"Too few to trust (under {FEWEST_TRUSTED_USERS} users): {listing(small)}."]


def _sample_notes(evaluation: Evaluation, shown: Selection) -> list[str]:
    """Says how many users a metric's mean is over, if it is not defined for them all."""
    summary, adjective = evaluation.summary, history_adjective(evaluation.task)
    labels = defaultdict(list)
    for metric in (name for name in shown.metrics if METRICS[name].has_value is not everyone):
        counts = {g: summary.count((g, metric, shown.ks[0])) for g in shown.groups}
        samples = [
            f"{count:,} of the {group_label(group, summary.users[group], adjective)}"
            + " (too few to trust)" * (0 < count < FEWEST_TRUSTED_USERS)
            for group, count in counts.items()
            if group in summary.users
        ]
        if samples:
            labels[listing(samples)].append(summary.names.get(metric, METRICS[metric].label))
    notes = [
        f"{_subject(names, 'is', 'are')} over those with such a target: {sample}."
        for sample, names in labels.items()
    ]
    if "repeat-recall" in shown.metrics and not evaluation.task.keep_repeats:
        notes.append("Repeats are dropped from this data; `prepare --repeats keep` keeps them.")
    return notes


def _seed_counts(evaluation: Evaluation) -> dict[str, int]:
    return {evaluation.display(model.name): len(model.seeds) for model in evaluation.models}


def seed_notes(seeds: Mapping[str, int]) -> list[str]:
    """Says whether the intervals and tests cover training noise.

    `seeds` has each model's number of seeds, which is 0 if its training has no randomness.
    """
    notes = []
    if several := sorted(set(seeds.values()) - {0, 1}):
        notes.append(
            f"Values with ± are the mean and standard deviation over {listing(map(str, several))} "
            "training seeds. Their intervals and tests cover training noise too"
            + (", and more seeds would narrow them." if several[0] < ENOUGH_SEEDS else ".")
        )
    if single := [name for name, count in seeds.items() if count == 1]:
        notes.append(
            f"One training seed for {listing(single)}: intervals and tests do not cover training "
            f"noise, which can be large. Fit with --seeds {ENOUGH_SEEDS} to cover it."
        )
    return notes


def _protocol_notes(evaluation: Evaluation) -> list[str]:
    """Says what in the data, the split or the tuning limits the figures."""
    notes = [f"Every list keeps to the rules: {evaluation.rules}."] if evaluation.rules else []
    if evaluation.manifest.synthetic:
        notes.append("The data is synthetic; these figures say nothing about real logs.")
    notes += split_notes(evaluation.manifest, evaluation.split)
    models = evaluation.models
    if evaluation.split == "valid" and any(model.saw_valid for model in models):
        notes.append("Parameters were chosen on valid, so these figures flatter the tuned models.")
    if untuned := [evaluation.display(m.name) for m in models if m.tunable and not m.tuned]:
        notes.append(f"Not tuned: {listing(untuned)}.")
    return notes
