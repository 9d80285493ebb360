"""What every model of the registry promises."""

from dataclasses import fields
from functools import cache
from threading import Event

import numpy as np
import pytest
from builders import SINGLE_MODELS, interactions, random_interactions
from models import twins
from models.fitting import NOBODY, all_scores, cold_scores, fit
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError

from toccf_cli.evaluation import block_ranking, ranking
from toccf_cli.models import ials, inversion, pairs
from toccf_cli.models.base import Cancelled, Job
from toccf_cli.models.registry import SCORERS
from toccf_cli.store.scorer_files import read_scorer, write_scorer

TRAIN = random_interactions(4, users=70, items=45)
ROWS = np.arange(TRAIN.n_users, dtype=np.int32)
PAPERS = ("icf-jaccard", "icf-cosine", "bpr", "fism", "tsl")


def having(parameter):
    return [name for name, model in SINGLE_MODELS.items() if parameter in model.params.model_fields]


each_model = pytest.mark.parametrize("name", SINGLE_MODELS)


def timed(name):
    """Parameters that switch on whichever time weights the model has."""
    return {key: 20.0 for key in ("scale", "history_half_life") if name in having(key)}


@cache
def fitted(name):
    return fit(name, TRAIN, **timed(name))


@each_model
def test_scores_are_finite_and_not_all_equal(name):
    scorer = fitted(name)
    scores = all_scores(scorer, TRAIN)
    assert type(scorer) in SCORERS.values()
    assert scorer.is_finite()
    assert scores.shape == (TRAIN.n_users, TRAIN.n_items)
    assert np.isfinite(scores).all()
    assert (scores.std(axis=1) > 0).all()


@each_model
def test_only_the_seed_of_a_model_with_epochs_changes_a_fit(name):
    first = all_scores(fitted(name), TRAIN)
    assert_array_equal(all_scores(fit(name, TRAIN, **timed(name)), TRAIN), first)
    reseeded = all_scores(fit(name, TRAIN, seed=1, **timed(name)), TRAIN)
    assert np.array_equal(reseeded, first) == (name not in having("T"))


@each_model
def test_threads_change_nothing(name, monkeypatch):
    # Small pieces, so that there is work to share out.
    monkeypatch.setattr(pairs, "TERMS_PER_PIECE", 100)
    monkeypatch.setattr(ials, "PIECE_VALUES", 5000)
    monkeypatch.setattr(inversion, "BAND", 8)
    monkeypatch.setattr(block_ranking, "BLOCK_SCORES", 1)
    alone, shared = (
        ranking.top_k(fit(name, TRAIN, threads=threads), TRAIN, ROWS, 10, threads=threads)
        for threads in (1, 3)
    )
    assert_array_equal(alone, shared)


@each_model
def test_a_users_scores_do_not_depend_on_who_else_is_scored(name):
    scorer = fitted(name)
    expected = np.vstack([all_scores(scorer, TRAIN), cold_scores(scorer, TRAIN)])
    for rows in map(np.int32, ([5], [69, -1, 3, 3, 0, 41, -1, 17], [-1, 2, -1], [])):
        assert_array_equal(scorer.scores(TRAIN.take(rows), rows), expected[rows])


@each_model
def test_scores_may_be_overwritten(name):
    before = all_scores(fitted(name), TRAIN).copy()
    all_scores(fitted(name), TRAIN).fill(0)
    cold_scores(fitted(name), TRAIN).fill(0)
    assert_array_equal(all_scores(fitted(name), TRAIN), before)


@each_model
def test_a_saved_scorer_loads_as_it_was(name, tmp_path):
    scorer = fitted(name)
    write_scorer(tmp_path / "scorer.npz", scorer)
    loaded = read_scorer(tmp_path / "scorer.npz")
    assert type(loaded) is type(scorer)
    for field in fields(scorer):
        ours, theirs = (getattr(each, field.name) for each in (scorer, loaded))
        if isinstance(ours, dict):
            assert theirs.keys() == ours.keys()
            for key in ours:
                assert_array_equal(theirs[key], ours[key], strict=True)
        else:
            assert_array_equal(theirs, ours, strict=True)
    assert_array_equal(all_scores(loaded, TRAIN), all_scores(scorer, TRAIN))


@each_model
def test_a_known_history_needs_no_training_row_unless_the_scorer_says_so(name):
    scorer = fitted(name)
    anonymous = scorer.scores(TRAIN, np.full(TRAIN.n_users, -1, np.int32))
    assert np.array_equal(anonymous, all_scores(scorer, TRAIN)) == scorer.serves_histories


@each_model
def test_a_cold_user_is_served_a_real_list(name):
    scorer = fitted(name)
    assert len(set(cold_scores(scorer.for_serving(), TRAIN))) > 3
    assert cold_scores(scorer, TRAIN).any() == (not name.startswith("icf"))


@pytest.mark.parametrize("name", [name for name in having("decay") if name not in PAPERS])
def test_personal_models_outside_the_paper_give_cold_users_recent_popularity(name):
    recent = twins.pair_weights(TRAIN, "exponential", 20.0).sum(axis=0)
    scores = cold_scores(fitted(name), TRAIN)
    assert_allclose(scores / scores.sum(), recent / recent.sum(), rtol=1e-5)


@each_model
def test_contributions_and_bias_add_up_to_the_score(name):
    scorer, items = fitted(name).for_serving(), np.arange(TRAIN.n_items)[::-1]
    can_explain = scorer.contributions(TRAIN.take(NOBODY), -1, items) is not None
    assert can_explain or name not in having("history_half_life")
    for row in range(-1, 20):
        user = TRAIN.take(np.int32([row]))
        explained = scorer.contributions(user, row, items)
        assert (explained is not None) == can_explain
        if explained:
            parts, bias = explained
            scores = scorer.scores(user, np.int32([row]))[0, items]
            assert parts.shape == (len(items), len(user.items))
            assert_allclose(parts.sum(axis=1) + bias, scores, atol=1e-4 * abs(scores).max())


@pytest.mark.parametrize(
    ("name", "parameter"),
    [(name, key) for key in ("scale", "history_half_life") for name in having(key)],
)
def test_a_time_weight_is_never_ignored(name, parameter):
    short, long = (
        all_scores(fit(name, TRAIN, **{parameter: days}), TRAIN) for days in (3.0, 300.0)
    )
    assert not np.array_equal(short, long)


@each_model
def test_every_value_of_every_axis_is_valid(name):
    params = SINGLE_MODELS[name].params
    axes = params.axis_values(TRAIN)
    assert set(params.default_axes) <= axes.keys() <= params.model_fields.keys()
    for axis, values in axes.items():
        assert [getattr(params(**{axis: value}), axis) for value in values] == values
    with pytest.raises(ValidationError, match="aplha"):
        params(aplha=0.1)


@each_model
@pytest.mark.parametrize("rows", [[[0]], [[0, 1, 2]], [[0], [1], [2]], [[0, 1], [0, 1]]], ids=str)
def test_the_smallest_logs(name, rows):
    train = interactions(rows)
    assert np.isfinite(all_scores(fit(name, train, **timed(name)), train)).all()


@pytest.mark.parametrize("name", having("scale"))
def test_weights_that_vanish_for_nearly_every_pair(name):
    scorer = fit(name, TRAIN, decay="exponential", scale=0.001)
    assert np.isfinite(all_scores(scorer, TRAIN)).all()


@pytest.mark.parametrize("name", [name for name, model in SINGLE_MODELS.items() if not model.quick])
def test_a_long_fit_can_be_stopped(name):
    stop = Event()
    stop.set()
    with pytest.raises(Cancelled):
        next(SINGLE_MODELS[name].fit([SINGLE_MODELS[name].params()], Job(TRAIN, stop=stop)))


@pytest.mark.parametrize("name", having("T"))
def test_a_fit_continues_exactly_from_its_scorer(name):
    model = SINGLE_MODELS[name]
    job = Job(TRAIN, epoch=2, start=[fit(name, TRAIN, T=2, **timed(name))])
    continued = next(model.fit([model.params(**timed(name))], job)).scorer(0)
    assert_array_equal(all_scores(continued, TRAIN), all_scores(fitted(name), TRAIN))
