"""Seeded properties of every split, against plain Python that shares no code with it."""

import random
from collections import Counter

import numpy as np
import pytest
from data.logs import DAY, START, Event, sample, text, written

from toccf_cli.data.assignment import part_sizes
from toccf_cli.data.manifest import TABLE_3
from toccf_cli.data.options import DataOptions
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.prepared_data import read_timeline
from toccf_cli.store.saved_models import SavedModel
from toccf_cli.workflows.build_data import paper_matched

VALID_FROM, TEST_FROM = START + 20 * DAY, START + 25 * DAY
BY_DATES = {
    "split": "chronological",
    "valid_from": written(VALID_FROM, "%Y-%m-%d"),
    "test_from": written(TEST_FROM, "%Y-%m-%d"),
}
SPLITS = {
    "paper": {"split": "paper"},
    "chronological": {"split": "chronological", "shares": "70/10/20"},
    "dates": BY_DATES,
    "last-out": {"split": "last-out"},
}


def crowded(seed):
    """Whole days only, so that ties and repeats abound."""
    return sample(seed, size=300 + 37 * seed, users=40, step=DAY, steps=30)


def merged(events):
    counts = Counter(event[:2] for event in events)
    latest = {event[:2]: event.time for event in sorted(events, key=lambda event: event.time)}
    return {pair: (latest[pair], counts[pair]) for pair in counts}


def parts_of(prepared):
    return [prepared.part(name) for name in prepared.manifest.parts]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("split", SPLITS)
def test_no_split_loses_or_invents_an_event(prepare, split, seed):
    log = crowded(seed)
    whole = merged(log)
    with_repeats = parts_of(prepare(text(log), seed=seed, repeats="keep", **SPLITS[split]))
    counts = Counter()
    for part in with_repeats:
        counts.update({pair: count for pair, (_, count) in part.items()})
        assert {(*pair, row[0]) for pair, row in part.items()} <= {(*e[:2], e.time) for e in log}
    assert counts == {pair: count for pair, (_, count) in whole.items()}

    random.Random(seed).shuffle(log)
    prepared = prepare(text(log), seed=seed, repeats="drop", **SPLITS[split])
    parts = parts_of(prepared)
    assert sorted(pair for part in parts for pair in part) == sorted(whole)
    assert parts[0] == with_repeats[0]
    assert all(a.items() <= b.items() for a, b in zip(parts, with_repeats, strict=True))
    kept = sum(count for part in parts for _, count in part.values())
    assert prepared.dropped["a repeat of a pair in another part"] == len(log) - kept > 0
    assert len(log) - sum(prepared.dropped.values()) == len(whole)


@pytest.mark.parametrize("name", TABLE_3)
def test_the_arithmetic_gives_table_3(name):
    positives = {"ml10m": 2_129_834, "netflix": 23_168_232}[name]
    sizes = dict(zip(("train", "valid", "test"), part_sizes(positives, DataOptions()), strict=True))
    assert sizes == TABLE_3[name]
    paper = DataOptions(name=name, split="paper", rating_above=4.0)
    assert paper_matched(paper, sizes) == name
    assert paper_matched(paper, sizes | {"test": sizes["test"] + 1}) is None
    assert paper_matched(paper.model_copy(update={"split": "chronological"}), sizes) is None


def distinct(times):
    return [Event(f"u{n % 17}", f"i{n}", 5, time) for n, time in enumerate(times)]


def test_the_paper_s_split_cuts_by_time_and_then_draws(prepare):
    log = distinct(range(START, START + 203))
    train, valid, test = parts_of(prepare(text(log), split="paper"))
    assert train == merged(log[:121])
    assert (len(valid), len(test)) == (41, 41)
    assert 10 < len(valid.keys() & merged(log[121:162]).keys()) < 31
    other_train, other_valid, _ = parts_of(prepare(text(log), split="paper", seed=1))
    assert other_train == train
    assert other_valid != valid


def test_a_chronological_split_keeps_the_order(prepare):
    log = distinct(range(START, START + 100))
    prepared = prepare(text(log), split="chronological")
    assert parts_of(prepared) == [merged(log[:60]), merged(log[60:80]), merged(log[80:])]
    without_valid = prepare(text(log), split="chronological", shares="90/10")
    assert parts_of(without_valid) == [merged(log[:90]), merged(log[90:])]


def test_a_date_starts_its_part(prepare):
    log = distinct(range(START, START + 30 * DAY, DAY))
    prepared = prepare(text(log), test_until=written(log[28].time, "%Y-%m-%d"), **BY_DATES)
    assert parts_of(prepared) == [merged(log[:20]), merged(log[20:25]), merged(log[25:28])]


def test_last_out_holds_out_each_user_s_last_two(prepare):
    log = [Event(f"u{u}", f"i{n}", 5, START + 100 * u + n) for u in range(1, 6) for n in range(u)]
    prepared = prepare(text(log), split="last-out")
    train, valid, test = parts_of(prepared)
    assert set(test) == {("u3", "i2"), ("u4", "i3"), ("u5", "i4")}
    assert set(valid) == {("u3", "i1"), ("u4", "i2"), ("u5", "i3")}
    assert {("u1", "i0"), ("u2", "i0"), ("u2", "i1")} < set(train)
    assert any("leak across users" in warning for warning in prepared.manifest.warnings)


def test_ties_at_the_cut_are_kept_counted_and_independent_of_the_file_s_order(prepare):
    log = distinct([START] * 10 + [START + DAY] * 100 + [START + 2 * DAY] * 10)
    prepared = prepare(text(log))
    assert [len(part) for part in parts_of(prepared)] == [72, 24, 24]
    assert prepared.manifest.tied_at_cut == 100
    random.Random(0).shuffle(log)
    assert prepare(text(log)).fingerprint == prepared.fingerprint


def core(events, k):
    while True:
        pairs = {event[:2] for event in events}
        users, items = Counter(u for u, _ in pairs), Counter(i for _, i in pairs)
        kept = [event for event in events if users[event.user] >= k and items[event.item] >= k]
        if kept == events:
            return kept
        events = kept


@pytest.mark.parametrize("seed", range(4))
def test_the_window_and_then_the_core_come_from_train_alone(prepare, seed):
    log = crowded(seed + 1)
    earlier = [event for event in log if event.time < VALID_FROM]
    recent = [event for event in earlier if event.time > max(e.time for e in earlier) - 12 * DAY]
    expected = core(recent, 3)
    assert 0 < len(expected) < len(recent) < len(earlier)
    assert prepare(text(log), k_core=3, window=12.0, **BY_DATES).part("train") == merged(expected)


@pytest.mark.parametrize("seed", range(2))
def test_editing_the_future_leaves_the_trained_model_unchanged(toccf, tmp_path, seed):
    log = crowded(seed)
    past = [event for event in log if event.time < VALID_FROM]
    other_future = [
        Event(event.user + "x" * (n % 2), event.item + "x" * (n % 3), 5, event.time + 20 * DAY)
        for n, event in enumerate(crowded(seed + 5))
    ]
    dates = f"--valid-from {BY_DATES['valid_from']} --test-from {BY_DATES['test_from']}"
    fits = {}
    for name, events in {"first": log, "edited": other_future + past, "less": log[40:]}.items():
        (tmp_path / "log.csv").write_text(text(events), "utf-8")
        toccf(f"prepare {name} --from log.csv --split chronological {dates} --k-core 3 --window 35")
        toccf("train -m tsl --set T=3")
        fits[name] = trained_arrays(toccf.workdir / name)
    assert fits["first"] == fits["edited"]
    assert fits["first"] != fits["less"]  # a change to the past does show


def trained_arrays(folder):
    """TSL as fitted on `train`; the refit on `train` and `valid` lies apart."""
    scorer = SavedModel.open(folder / "models" / "tsl").scorer(0, "valid")
    arrays = [a.tobytes() for a in vars(scorer).values() if isinstance(a, np.ndarray)]
    assert arrays
    return arrays, read_timeline(folder / "data").at("train").view.item_ids.tolist()


def pairs_of(part):
    users, items = part.user_ids[part.entry_rows()], part.item_ids[part.items]
    return dict(zip(zip(users, items, strict=True), part.counts, strict=True))


@pytest.mark.parametrize("split", SPLITS)
def test_test_is_scored_after_a_refit_except_under_the_paper_s_split(prepare, split):
    prepared = prepare(text(sample(users=70)), repeats="keep", **SPLITS[split])
    train, valid, test = (
        Counter({pair: count for pair, (_, count) in part.items()}) for part in parts_of(prepared)
    )
    for on, learnt, truth in (
        ("valid", train, valid),
        ("test", train if split == "paper" else train + valid, test),
    ):
        task = read_timeline(prepared.folder).split_task(on)
        assert (pairs_of(task.train), pairs_of(task.truth)) == (learnt, truth)
        warm = {user for user, _ in learnt} & {user for user, _ in truth}
        assert set(task.train.user_ids[task.train_rows[task.train_rows >= 0]]) == warm
        assert prepared.manifest.parts[on].warm_users == len(warm)
        assert task.keep_repeats


def test_given_parts_stay_as_given_and_train_owns_a_shared_pair(prepare, tmp_path):
    log = distinct(range(START + 30, START, -1))
    files = {"train": log[:20], "valid": log[19:25], "test": log[24:]}
    for name, events in files.items():
        (tmp_path / name).write_text(text(events))
    prepared = prepare(**{name: name for name in files})
    assert parts_of(prepared) == [merged(log[:20]), merged(log[20:25]), merged(log[25:])]
    assert any("future leak" in warning for warning in prepared.manifest.warnings)
    with pytest.raises(ToccfError, match="no `valid` part"):
        Dataset("log", tmp_path, prepare(train="train", test="test").manifest).task("valid")


def test_the_events_outside_a_core_are_stored_too(prepare):
    assert len(read_timeline(prepare(text(crowded(0)), k_core=2).folder).events) == 300


def test_a_seed_means_one_split_in_every_version(prepare):
    prepared = prepare(text(sample()), rating_above=4.0, split="paper", repeats="drop")
    assert prepared.fingerprint == "03a2da021e6614278682f1c905942032"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shares": "60/30/20"}, UsageError, "add up to 100"),
        ({"split": "paper", "test_from": "2024-01-01"}, UsageError, "needs --split chronological"),
        (BY_DATES | {"test_from": "2020-01-01"}, UsageError, "in that order"),
        (BY_DATES | {"test_from": "1/2/2024"}, UsageError, "is not a date"),
        (BY_DATES | {"test_from": "2030-01-01"}, ToccfError, "test part is empty.*2023-11"),
        ({"split": "last-out", "shares": "80/20"}, UsageError, "--shares does not apply"),
        ({"k_core": 50}, ToccfError, "train part is empty.*lower --k-core"),
        ({"rating_above": 5.0}, ToccfError, "None of the 150 rows.*lower --rating-above"),
        ({"events": 500}, UsageError, "--events does not apply"),
    ],
)
def test_options_that_cannot_work_are_explained(prepare, options, error, message):
    with pytest.raises(error, match=message):
        prepare(text(sample()), **options)
