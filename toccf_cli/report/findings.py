"""What a comparison shows, and what it does not, in sentences."""

from collections.abc import Sequence

from toccf_cli.evaluation.comparison import Comparison, Difference
from toccf_cli.evaluation.groups import FEWEST_TRUSTED_USERS
from toccf_cli.evaluation.measures import Measured
from toccf_cli.report.dataset_table import split_name
from toccf_cli.report.wording import group_label, listing, metric_label, metric_value, p_value

ENOUGH_SEEDS = 5  # with fewer, most of an interval's width can be doubt about the noise itself


def finding(comparison: Comparison, metric: str, k: int) -> str:
    """Which model leads, and whether the lead is real."""
    label = metric_label(metric, k)
    first, *others = comparison.ranking("all", metric, k)

    def scored(model: Measured) -> str:
        return f"{model.name} ({metric_value(metric, model.row('all', metric, k).value)})"

    if not others:
        return f"{scored(first)} is the only model scored, so its {label} has nothing to beat."
    baseline = comparison.reference
    if baseline is not None and baseline is not first:
        difference = comparison.differences("all", metric, k)[first.name]
        if difference.difference:
            base = baseline.row("all", metric, k).value
            gain = f"{difference.difference / base:.1%} above" if base else "above"
            return (
                f"{scored(first)} has the highest {label}, {gain} {scored(baseline)}. "
                f"That gain is {_significance(difference)}."
            )
        first, others = baseline, [model for model in (first, *others) if model is not baseline]
    difference = comparison.differences("all", metric, k, first)[others[0].name]
    if not difference.difference:
        return f"{scored(first)} and {scored(others[0])} tie for the highest {label}."
    opening = (
        f"No model beats {scored(first)} in {label}."
        if first is baseline
        else f"{scored(first)} has the highest {label}."
    )
    return f"{opening} Its lead over the next, {scored(others[0])}, is {_significance(difference)}."


def caveats(comparison: Comparison, metric: str, k: int) -> list[str]:
    """What a reader who stops at the finding must still know."""
    users = comparison.users
    cold = users.get("cold", 0) / users["all"]
    applying = {
        "The data is synthetic.": comparison.manifest.synthetic,
        "These are scores on valid, not test.": comparison.split == "valid",
        "The last-out split lets the future leak.": split_name(comparison.manifest) == "last-out",
        "There are too few users to trust this.": users["all"] < FEWEST_TRUSTED_USERS,
        f"{cold:.0%} of the {users['all']:,} users scored have no training events.": cold >= 0.25,
    }
    found = [caveat for caveat, applies in applying.items() if applies]
    deepest = max(comparison.ks)
    leader, later = (comparison.ranking("all", metric, at)[0] for at in (k, deepest))
    if later is not leader:
        found.append(
            f"The order depends on K: {later.name} has the highest {metric_label(metric, deepest)}."
        )
    if single := _with_one_seed(comparison.models):
        found.append(f"Tests of {listing(single)} rest on one seed, and leave out training noise.")
    return found


def _with_one_seed(models: Sequence[Measured]) -> list[str]:
    return list(dict.fromkeys(model.name for model in models if len(model.ranked.seeds) == 1))


def _significance(difference: Difference) -> str:
    if difference.p_holm is None:
        return "untested, for want of users"
    word = "significant" if difference.verdict else "not significant"
    return f"{word} ({p_value(difference.p_holm)} after Holm's correction)"


def against_trending(comparison: Comparison, group: str, metric: str, k: int) -> str | None:
    """Which models fail to beat the simplest time-aware baseline."""
    trending = comparison.yardstick
    if trending is None or len(comparison.models) == 1:
        return None
    differences = comparison.differences(group, metric, k, trending)
    better, level, worse = (
        [name for name, found in differences.items() if found.verdict == verdict]
        for verdict in (1, 0, -1)
    )
    where = f"in {metric_label(metric, k)}"
    if group != "all":
        where += f" for the {group_label(group, comparison.users[group])}"
    if not level and not worse:
        return f"Every other model beats {trending.name} significantly {where}."
    winners = _subject(better, "beats", "beat") if better else "No model beats"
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
    return f"{winners} {trending.name} significantly {where}. {'; '.join(others)}."


def _subject(names: Sequence[str], singular: str, plural: str) -> str:
    return f"{listing(names)} {singular if len(names) == 1 else plural}"


def user_notes(comparison: Comparison, groups: Sequence[str]) -> list[str]:
    """Who was scored, and which groups are empty or too small."""
    users = comparison.users
    warm, cold = users.get("warm", 0), users.get("cold", 0)
    notes = [
        f"Users: {warm:,} warm and {cold:,} cold ({cold / users['all']:.0%}). A cold user has no "
        "training events."
        if cold
        else f"Users: {warm:,} warm and none cold."
    ]
    # Only warm users can show what personalisation is worth, so their number always matters.
    watched = ["all"] if users["all"] < FEWEST_TRUSTED_USERS else dict.fromkeys([*groups, "warm"])
    small = [group for group in watched if 0 < users.get(group, 0) < FEWEST_TRUSTED_USERS]
    if small:
        labels = listing(f"the {group_label(group, users[group])}" for group in small)
        notes.append(f"Too few to trust (under {FEWEST_TRUSTED_USERS} users): {labels}.")
    return notes


def seed_notes(models: Sequence[Measured]) -> list[str]:
    """Whether training noise is covered."""
    repeated = sorted({len(model.ranked.lists) for model in models} - {1})
    notes = []
    if repeated:
        notes.append(
            f"Values with ± are the mean and standard deviation over {listing(map(str, repeated))} "
            "training seeds. Their intervals and tests cover training noise too"
            + (", and more seeds would narrow them." if repeated[0] < ENOUGH_SEEDS else ".")
        )
    if single := _with_one_seed(models):
        notes.append(
            f"One training seed for {listing(single)}: intervals and tests do not cover training "
            f"noise, which can be large. Fit with --seeds {ENOUGH_SEEDS} to cover it."
        )
    return notes


def protocol_notes(comparison: Comparison) -> list[str]:
    """What in the data, the split or the tuning limits the figures."""
    notes = []
    if comparison.manifest.synthetic:
        notes.append("The data is synthetic; these figures say nothing about real logs.")
    if split_name(comparison.manifest) == "last-out":
        notes.append(
            "The last-out split lets the future leak: models learn from other users' events "
            "that are later than the ones they are scored on."
        )
    ranked = [model.ranked for model in comparison.models]
    if comparison.split == "valid" and any(m.tuned or m.kind == "blend" for m in ranked):
        notes.append("Parameters were chosen on valid, so these figures flatter the tuned models.")
    if untuned := [model.name for model in ranked if model.tunable and not model.tuned]:
        notes.append(f"Not tuned: {listing(untuned)}.")
    return notes
