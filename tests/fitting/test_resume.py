"""A search that is killed, interrupted, short of disk or extended redoes no finished work."""

import random
import resource
import signal
from dataclasses import replace

import pytest
from commands import SMALL_DEMO
from fitting.observing import epochs, finish, logged, products, scratch_files, wait_for

from toccf_cli.fitting import runner
from toccf_cli.models.registry import MODELS
from toccf_cli.store import trial_store as trials

SEARCH = (
    "tune -m icf-cosine -m bpr -m tsl --values alpha=0.01,0.1 --values T=3,7 "
    "--values neighbors=5,20 --seeds 2"
)
ENDLESS = "tune -m tsl --values alpha=0.01,0.1 --values T=3,1000000"


def test_killed_at_seeded_points_it_ends_with_the_files_of_an_unbroken_run(
    demo, twin, start, work, tmp_path
):
    twin(f"{SEARCH} --workers 1")
    twin("evaluate -m icf-cosine -m bpr -m tsl")
    unbroken = epochs(work)
    work.clear()
    log, points, kills = tmp_path / "log", random.Random(5), 0
    # The kills fall in the search, in the further seeds, and lastly among the saved models.
    while not list(demo.workdir.glob("demo/models/[!.]*")):
        process = start(f"{SEARCH} --workers 1", log, fatal_rename=points.randint(12, 21))
        assert finish(process)[0] == -signal.SIGKILL
        kills += 1
        assert kills < 12
    demo(SEARCH)
    demo("evaluate -m icf-cosine -m bpr -m tsl")

    assert kills >= 4
    assert products(demo) == products(twin)
    assert not scratch_files(demo)
    # A kill may cost the segment under way: one epoch of two settings.
    assert unbroken <= epochs(logged(log) + work) <= unbroken + 2 * kills


@pytest.mark.parametrize("fatal_rename", [6, 7])  # the two renames of the swap
def test_a_kill_while_a_model_is_replaced_leaves_a_whole_one(demo, start, tmp_path, fatal_rename):
    demo("train -m bpr --set T=2")
    process = start("train -m bpr --set T=3", tmp_path / "log", fatal_rename)
    assert finish(process)[0] == -signal.SIGKILL
    assert scratch_files(demo)
    (row, *_) = demo.rows("evaluate -m bpr --format csv")
    assert '"T": 2' in row["params"]
    assert not scratch_files(demo)


def test_a_long_fit_continues_from_its_checkpoint(demo, twin, start, work, tmp_path):
    log = tmp_path / "log"
    process = start("train -m tsl --set T=1000000", log)
    wait_for(lambda: len(logged(log)) >= 20, process)
    process.kill()
    finish(process)
    reached = logged(log)[-1]["to"]

    demo(f"train -m tsl --set T={reached + 10}")
    assert work[0]["from"] >= reached - 1
    twin(f"train -m tsl --set T={reached + 10}")
    assert products(demo) == products(twin)


def test_ctrl_c_leaves_with_130_and_keeps_finished_trials(demo, start, work):
    # A shell that runs the tests in the background has told its children to ignore Ctrl-C.
    process = start(ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: len(list(demo.workdir.glob("demo/trials/[!.]*"))) == 2, process)
    process.send_signal(signal.SIGINT)
    code, errors = finish(process)
    assert code == 130
    assert "the same command carries on" in errors
    assert demo("status").stdout.splitlines()[3].split()[:5] == ["tsl", "-", "-", "2", "2"]
    demo("tune -m tsl --values alpha=0.01,0.1 --values T=3")
    assert not any(entry["scored"] for entry in work)


@pytest.mark.parametrize("limit", [1000, 22_000])  # too little for a checkpoint; for a saved model
def test_a_full_disk_is_a_sentence_and_loses_nothing(demo, twin, start, work, limit):
    search = "tune -m tsl --values alpha=0.01,0.1 --values T=4,12"
    demo("train -m tsl --set T=2")
    before = products(demo)
    process = start(
        search, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    code, errors = finish(process)
    assert code == 1
    assert "free some disk space" in errors
    assert products(demo) == before
    assert not scratch_files(demo)

    work.clear()
    demo(search)
    assert epochs(work) == (22 if limit == 1000 else 0)
    twin(search)
    assert products(demo) == products(twin)


def test_the_same_command_again_computes_nothing(demo, work):
    demo(SEARCH)
    before = products(demo)
    work.clear()
    demo(SMALL_DEMO)
    assert "Reused 10 finished trials, and ran 0" in demo(SEARCH).stderr
    assert work == []
    assert products(demo) == before


def test_a_wider_grid_runs_only_its_new_points(demo, twin, work):
    demo("tune -m tsl --values alpha=0.01,0.1 --set T=5")
    work.clear()
    demo("tune -m tsl --values alpha=0,0.01,0.1 --set T=5")
    assert {entry["params"]["alpha"] for entry in work} == {0}
    twin("tune -m tsl --values alpha=0.0,0.01,0.1 --set T=5")
    assert products(demo) == products(twin)


@pytest.mark.parametrize("model", ["bpr", "tsl", "ials"])
def test_a_larger_T_continues_the_shorter_run(demo, twin, work, model):
    demo(f"tune -m {model} --values T=10")
    work.clear()
    demo(f"tune -m {model} --values T=3,10,14")
    assert epochs(work) == 3 + 4
    twin(f"tune -m {model} --values T=3,10,14")
    assert products(demo) == products(twin)


@pytest.mark.parametrize(
    "change", ["--seed 1", "--set gamma=0.02", "data", "algorithm", "protocol"]
)
def test_each_part_of_a_trials_identity_counts(demo, work, monkeypatch, change):
    search = "tune -m bpr --values T=3"
    demo(search)
    if change == "data":
        demo(f"{SMALL_DEMO} --seed 1")
    elif change == "algorithm":
        model = MODELS["bpr"]
        monkeypatch.setitem(MODELS, "bpr", replace(model, version=model.version + 1))
    elif change == "protocol":
        monkeypatch.setattr(trials, "PROTOCOL_VERSION", trials.PROTOCOL_VERSION + 1)
    else:
        search += f" {change}"
    work.clear()
    demo(search)
    assert epochs(work) == 3


def test_force_computes_everything_again_and_once(demo, work):
    demo(SEARCH)
    before, first = products(demo), epochs(work)
    work.clear()
    demo(f"{SEARCH} --force")
    assert epochs(work) == first
    assert products(demo) == before


def test_scores_at_other_cutoffs_are_kept(demo, work):
    for metric in ("ndcg@20", "ndcg@30"):
        demo(f"tune -m icf-cosine --values neighbors=5,20 --metric {metric}")
    work.clear()
    for metric in ("recall@20", "map@30", "f1@10"):
        demo(f"tune -m icf-cosine --values neighbors=5,20 --metric {metric}")
    assert not any(entry["scored"] for entry in work)


def test_damaged_trials_and_checkpoints_are_computed_again(demo):
    demo(SEARCH)
    before = products(demo)
    for path in [*demo.workdir.glob("demo/trials/*"), *demo.workdir.glob("demo/checkpoints/*")]:
        path.write_bytes(path.read_bytes()[:200])
    demo(SEARCH)
    assert products(demo) == before


def test_checkpoints_stay_within_their_budget(demo, twin, work, monkeypatch):
    search = "tune -m tsl --values alpha=0,0.001,0.003,0.01,0.03,0.1 --values d=8,12,20 --set T=6"
    twin(search)
    budget = 100_000
    assert sum(path.stat().st_size for path in twin.workdir.glob("demo/checkpoints/*")) > 2 * budget
    for module in (trials, runner):
        monkeypatch.setattr(module, "CHECKPOINT_BYTES", budget)
    work.clear()
    demo(f"{search} --workers 1")
    assert sum(path.stat().st_size for path in demo.workdir.glob("demo/checkpoints/*")) <= budget
    assert products(demo) == products(twin)


def test_a_run_keeps_one_checkpoint_however_long(demo, monkeypatch):
    monkeypatch.setattr(runner, "SEGMENT_SECONDS", 0)
    demo("train -m bpr --set T=15")
    assert len(list(demo.workdir.glob("demo/checkpoints/*"))) == 1
