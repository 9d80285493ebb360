"""Whole fits: what may and may not change their result, and how they fail."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
from builders import interactions, random_interactions
from commands import SMALL_DEMO

from toccf_cli.kernels import packs
from toccf_cli.models import bpr, fism, sgd, tsl
from toccf_cli.models.base import Cancelled, Job

TRAIN = random_interactions(0)
MODULES = [bpr, fism, tsl]


def run(module, settings, epochs=4, train=TRAIN, **job):
    fit = module.MODEL.fit([module.MODEL.params(**given) for given in settings], Job(train, **job))
    return next(islice(fit, epochs - 1, None))


def bits(state, lane=0):
    fields = asdict(state.scorer(lane)).values()
    return [value.tobytes() for value in fields if isinstance(value, np.ndarray)]


def test_tsl_equals_fism_only_when_all_events_are_on_one_day():
    one_day = random_interactions(0, days=0.99)
    assert bits(run(tsl, [{}], train=one_day)) == bits(run(fism, [{}], train=one_day))
    assert bits(run(tsl, [{}])) != bits(run(fism, [{}]))


@pytest.mark.parametrize("module", MODULES)
def test_lanes_do_not_affect_each_other(module):
    settings = [
        {},
        {"alpha": 0.1},
        {"gamma": 0.03},
        {"decay": "power", "scale": 2.0, "power": 2.0, "normalize": True},
        *([] if module is bpr else [{"history_half_life": 3.0}]),
    ]
    assert set().union(*settings) == set(module.MODEL.lane_params)
    assert_lanes_end_as_alone(module, settings)


RATES = [{"gamma": 0.1, "alpha": 0.001 * 4**n} for n in range(5)] + [{"gamma": 0.2, "alpha": 0.0}]
HEAVY = {"decay": "exponential", "scale": 1.0, "normalize": True}


def assert_lanes_end_as_alone(module, settings, train=TRAIN):
    together = run(module, settings, train=train)
    alone = [bits(run(module, [given], train=train)) for given in settings]
    assert [bits(together, lane) for lane in range(len(settings))] == alone
    assert len(set(map(tuple, alone))) == len(settings)


@pytest.mark.parametrize(
    ("module", "given"),
    [
        (bpr, {}),
        *((bpr, HEAVY | {"d": d}) for d in (3, 10, 20, 24)),
        (tsl, {}),
        (fism, HEAVY),
        (fism, HEAVY | {"history_half_life": 2.0}),
    ],
)
def test_a_lane_ends_the_same_in_a_full_pack_a_partial_one_and_alone(module, given):
    assert_lanes_end_as_alone(module, [given | rates for rates in RATES])


@pytest.mark.parametrize("half_life", [None, 50.0])
def test_a_turn_that_one_lane_must_cut_is_not_cut_for_its_pack(half_life):
    train = interactions([range(400), [5, 450]], days=[[i % 99 for i in range(400)], [0, 1]])
    shared = {"gamma": 0.05, "history_half_life": half_life}
    assert_lanes_end_as_alone(fism, [shared | {"alpha": a} for a in (5.0, 2.0, 0.01)], train)


def test_only_lanes_that_differ_in_their_rates_are_packed(monkeypatch):
    monkeypatch.setattr(packs, "has_feature", lambda name: True)
    settings = [{"scale": 2.0}, *RATES, {"scale": 2.0, "T": 5}, {"history_half_life": 3.0}]
    packed = sgd.packed_lanes([fism.FismParams(**given) for given in settings])
    assert packed == [[0, 7], [1, 2, 3, 4], [5, 6], [8]]
    assert sgd.packed_lanes([bpr.BprParams(d=25, **given) for given in RATES[:2]]) == [[0], [1]]


def test_with_avx2_alone_it_takes_three_lanes_to_make_a_pack(monkeypatch):
    monkeypatch.setattr(packs, "has_feature", lambda name: name == "avx2")
    settings = [bpr.BprParams(**given) for given in RATES]
    assert sgd.packed_lanes(settings) == [[0, 1, 2, 3], [4], [5]]
    assert sgd.packed_lanes(settings[:3]) == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("module", "given"), [(bpr, {}), (bpr, {"scale": 9.0}), (tsl, {"history_half_life": 3.0})]
)
def test_resuming_changes_nothing(module, given):
    settings = [given, given | {"alpha": 0.1}]
    halfway = run(module, settings, epochs=3)
    start = [halfway.scorer(0), halfway.scorer(1)]
    resumed, straight = run(module, settings, 2, epoch=3, start=start), run(module, settings, 5)
    assert [bits(resumed, 0), bits(resumed, 1)] == [bits(straight, 0), bits(straight, 1)]
    assert start[0].item_factors.tobytes() == halfway.scorer(0).item_factors.tobytes()


@pytest.mark.parametrize("module", MODULES)
def test_the_seed_matters_but_threads_and_slices_do_not(module, monkeypatch):
    expected = bits(run(module, [{}]))
    assert bits(run(module, [{}], seed=1)) != expected
    monkeypatch.setattr(sgd, "SLICE_WORK", 1000)
    with ThreadPoolExecutor(3) as pool:
        states = pool.map(lambda threads: run(module, [{}], threads=threads), [1, 2, 8])
        assert list(map(bits, states)) == [expected] * 3


def test_a_stop_is_obeyed_after_the_slice_in_hand(monkeypatch):
    job, slices = Job(TRAIN), []
    monkeypatch.setattr(sgd, "SLICE_WORK", 1000)
    monkeypatch.setattr(fism, "train_fism", lambda *args: (slices.append(args), job.stop.set()))
    with pytest.raises(Cancelled):
        next(fism.fit([fism.FismParams(), fism.FismParams(scale=2.0)], job))
    ((_, _, turns),) = slices
    assert len(turns.users) < TRAIN.n_users


@pytest.mark.parametrize("module", MODULES)
def test_a_diverging_lane_is_reported_and_harms_no_other(module):
    state = run(module, [{"gamma": 50.0, "alpha": 0.0}, {}], epochs=10)
    assert (state.diverged(0), state.diverged(1)) == (True, False)
    assert bits(state, 1) == bits(run(module, [{}], epochs=10))


@pytest.mark.parametrize("module", [bpr, fism])
def test_normalised_weights_stay_stable_when_one_day_has_all_the_weight(module):
    train = random_interactions(1, users=2000, days=3000)
    given = {"decay": "window", "scale": 1.0, "normalize": True}
    (weights,) = sgd.lane_weights(train, [module.MODEL.params(**given)])
    assert weights.max() > 1000
    state = run(module, [given], epochs=50, train=train)
    assert not state.diverged(0)
    assert np.abs(state.scorer(0).bias).max() < 10


@pytest.mark.parametrize("module", [bpr, fism])
def test_fading_factors_never_become_subnormal(module):
    fit = module.fit([module.MODEL.params(alpha=5.0, gamma=0.05)], Job(TRAIN))
    sizes = np.abs([state.scorer(0).item_factors for state in islice(fit, 60)])
    assert sizes[0].any()
    assert not sizes[-1].any()
    assert sizes[sizes > 0].min() ** 2 > np.finfo(np.float32).tiny


@pytest.mark.parametrize("module", [bpr, fism])
def test_a_fit_leaves_the_threads_float_mode_as_it_was(module):
    run(module, [{}])
    assert (np.finfo(np.float32).tiny / np.float32(4)).view(np.uint32) > 0


@pytest.mark.parametrize("module", MODULES)
def test_gamma_times_alpha_must_be_below_one(module):
    with pytest.raises(ValueError, match="lower gamma or alpha"):
        module.MODEL.params(gamma=0.5, alpha=2.0)
    assert not run(module, [{"gamma": 0.01, "alpha": 100 - 1e-9}]).diverged(0)


def test_train_names_the_epoch_of_a_divergence_and_tune_goes_on(toccf):
    toccf(SMALL_DEMO)
    assert "diverged in epoch 1" in toccf("train -m fism --set gamma=50", code=1).stderr
    toccf("tune -m fism --values gamma=0.01,50 --set T=3")
    stable, diverged = sorted(toccf.results("tuning.csv"), key=lambda row: row["params"])
    assert diverged["status"] == "diverged" != stable["status"]
    assert float(stable["value"]) > 0
