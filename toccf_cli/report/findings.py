"""What a comparison shows, and what it does not, in sentences."""

from collections.abc import Callable, Sequence

from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.measures import Measured
from toccf_cli.evaluation.metric_names import ON_TARGETS
from toccf_cli.report.split_words import leak, split_notes, ties_note
from toccf_cli.report.wording import (
    group_label,
    known,
    listing,
    metric_label,
    metric_value,
    significance,
)

MOSTLY_REPEATS = 0.5  # of a list; past it, accuracy says little about finding anything new
ENOUGH_SEEDS = 5  # with fewer, most of an interval's width can be doubt about the noise itself


def finding(comparison: Comparison, metric: str, k: int) -> str:
    """Which model leads, and whether the lead is real."""
    label = metric_label(metric, k, comparison.display_names)
    first, *others = comparison.ranking("all", metric, k)

    def scored(model: Measured) -> str:
        value = metric_value(metric, model.mean("all", metric, k))
        return f"{comparison.display(model.name)} ({value})"

    if not others:
        return f"{scored(first)} is the only model scored, so its {label} has nothing to beat."
    baseline = comparison.reference
    if baseline is not None and baseline is not first:
        difference = comparison.differences("all", metric, k)[first.name]
        if difference.difference:
            base = baseline.mean("all", metric, k)
            gain = f"{difference.difference / base:.1%} above" if base else "above"
            return (
                f"{scored(first)} has the highest {label}, {gain} {scored(baseline)}. "
                f"That gain is {significance(difference)}."
            )
        first, others = baseline, [model for model in (first, *others) if model is not baseline]
    against = None if comparison.against_best else first
    difference = comparison.differences("all", metric, k, against)[others[0].name]
    if not difference.difference:
        return f"{scored(first)} and {scored(others[0])} tie for the highest {label}."
    opening = (
        f"No model beats {scored(first)} in {label}."
        if first is baseline
        else f"{scored(first)} has the highest {label}."
    )
    return f"{opening} Its lead over the next, {scored(others[0])}, is {significance(difference)}."


def caveats(comparison: Comparison, metric: str, k: int) -> list[str]:
    """What a reader who stops at the finding must still know."""
    users = comparison.users
    cold = users.get("cold", 0) / users["all"]
    leaking = leak(comparison.manifest, comparison.split)
    applying = {
        "The data is synthetic.": comparison.manifest.synthetic,
        f"Every list keeps to the rules: {comparison.rules}.": bool(comparison.rules),
        "These are scores on valid, not test.": comparison.split == "valid",
        f"{str(leaking).partition(':')[0]}.": leaking is not None,
        "There are too few users to trust this.": users["all"] < FEWEST_TRUSTED_USERS,
    }
    found = [caveat for caveat, applies in applying.items() if applies]
    if cold >= 0.25:
        events = warmth(comparison)
        found.append(f"{cold:.0%} of the {users['all']:,} users scored have no {events}.")
    if ties := ties_note(comparison.manifest):
        found.append(ties)
    deepest = max(comparison.ks)
    leader, later = (comparison.ranking("all", metric, at)[0] for at in (k, deepest))
    if later is not leader:
        name, label = (
            comparison.display(later.name),
            metric_label(metric, deepest, comparison.display_names),
        )
        found.append(f"The order depends on K: {name} has the highest {label}.")
    if comparison.task.keep_repeats and "warm" in users:
        repeats = leader.mean("warm", "repeat-share", k)
        if repeats >= MOSTLY_REPEATS:
            found.append(
                f"{repeats:.0%} of what {comparison.display(leader.name)} lists for a warm user is "
                "already in that user's history."
            )
    if single := _with_one_seed(comparison.models, comparison.display):
        found.append(f"Tests of {listing(single)} rest on one seed, and leave out training noise.")
    return found


def warmth(comparison: Comparison) -> str:
    """What a warm user has, and a cold one lacks."""
    fresh = comparison.task.fresh is not None
    return "earlier events with items that the models know" if fresh else "training events"


def _with_one_seed(models: Sequence[Measured], display: Callable[[str], str]) -> list[str]:
    return list(dict.fromkeys(display(m.name) for m in models if len(m.ranked.seeds) == 1))


def against_baseline(comparison: Comparison, group: str, metric: str, k: int) -> str | None:
    """Which models fail to beat the baseline: a table's arrows in words."""
    differences = comparison.differences(group, metric, k)
    if not differences:
        return None
    baseline = comparison.reference or comparison.ranking(group, metric, k)[0]
    better, level, worse = (
        [
            comparison.display(name)
            for name, found in differences.items()
            if found.verdict == verdict and name != baseline.name
        ]
        for verdict in (1, 0, -1)
    )
    name = comparison.display(baseline.name)
    where = f"in {metric_label(metric, k, comparison.display_names)}"
    if group != "all":
        where += f" for the {group_label(group, comparison.users[group])}"
    if not level and not worse:
        return f"Every other model beats {name} significantly {where}."
    if comparison.against_best and not level:
        return f"{name} beats every other model significantly {where}."
    winners = _subject(better, "beats", "beat") if better else "No model beats"
    opening = f"{name} leads" if comparison.against_best else f"{winners} {name} significantly"
    others = [
        _subject(names, *verbs)
        for names, verbs in (
            (
                level,
                ("does not differ from it significantly", "do not differ from it significantly"),
            ),
            (worse, ("is significantly worse", "are significantly worse")),
        )
        if names
    ]
    return f"{opening} {where}. {'; '.join(others)}."


def _subject(names: Sequence[str], singular: str, plural: str) -> str:
    return f"{listing(names)} {singular if len(names) == 1 else plural}"


def user_notes(comparison: Comparison, groups: Sequence[str]) -> list[str]:
    """Who was scored, and which groups are empty or too small."""
    users = comparison.users
    warm, cold = users.get("warm", 0), users.get("cold", 0)
    notes = [
        f"Users: {warm:,} warm and {cold:,} cold ({cold / users['all']:.0%}). A cold user has no "
        f"{warmth(comparison)}."
        if cold
        else f"Users: {warm:,} warm and none cold."
    ]
    # Only warm users can show what personalisation is worth, so their number always matters.
    watched = ["all"] if users["all"] < FEWEST_TRUSTED_USERS else dict.fromkeys([*groups, "warm"])
    small = [group for group in watched if 0 < users.get(group, 0) < FEWEST_TRUSTED_USERS]
    if small:
        adjective = known(comparison.task)
        labels = listing(f"the {group_label(group, users[group], adjective)}" for group in small)
        notes.append(f"Too few to trust (under {FEWEST_TRUSTED_USERS} users): {labels}.")
    return notes


def target_notes(
    comparison: Comparison, groups: Sequence[str], metrics: Sequence[str]
) -> list[str]:
    """How many users a metric of one kind of target rests on."""
    notes, adjective = [], known(comparison.task)
    for kind, metric in {ON_TARGETS[m][0]: m for m in metrics if m in ON_TARGETS}.items():
        counts = [
            f"{comparison.judged(group, metric):,} of the {group_label(group, users, adjective)}"
            + " (too few to trust)" * (0 < comparison.judged(group, metric) < FEWEST_TRUSTED_USERS)
            for group in groups
            if (users := comparison.users.get(group))
        ]
        if counts:
            notes.append(
                f"Accuracy on {kind} items is over those with such a target: {listing(counts)}."
            )
        if kind == "repeat" and not comparison.task.keep_repeats:
            notes.append("Repeats are dropped from this data; `prepare --repeats keep` keeps them.")
    return notes


def seed_notes(models: Sequence[Measured], display: Callable[[str], str] = str) -> list[str]:
    """Whether training noise is covered."""
    repeated = sorted({len(model.ranked.lists) for model in models} - {1})
    notes = []
    if repeated:
        notes.append(
            f"Values with ± are the mean and standard deviation over {listing(map(str, repeated))} "
            "training seeds. Their intervals and tests cover training noise too"
            + (", and more seeds would narrow them." if repeated[0] < ENOUGH_SEEDS else ".")
        )
    if single := _with_one_seed(models, display):
        notes.append(
            f"One training seed for {listing(single)}: intervals and tests do not cover training "
            f"noise, which can be large. Fit with --seeds {ENOUGH_SEEDS} to cover it."
        )
    return notes


def protocol_notes(comparison: Comparison) -> list[str]:
    """What in the data, the split or the tuning limits the figures."""
    notes = [f"Every list keeps to the rules: {comparison.rules}."] if comparison.rules else []
    if comparison.manifest.synthetic:
        notes.append("The data is synthetic; these figures say nothing about real logs.")
    notes += split_notes(comparison.manifest, comparison.split)
    ranked = [model.ranked for model in comparison.models]
    if comparison.split == "valid" and any(model.saw_valid for model in ranked):
        notes.append("Parameters were chosen on valid, so these figures flatter the tuned models.")
    if untuned := [comparison.display(m.name) for m in ranked if m.tunable and not m.tuned]:
        notes.append(f"Not tuned: {listing(untuned)}.")
    return notes
