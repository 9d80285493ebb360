"""A fit learns from what was known before its moment: all of it, and nothing else."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from evaluation.logs import START, events, prepare_shop, write_log

MODELS = "-m trending -m markov -m tsl --set T=2"


def hour(number):
    return datetime.fromtimestamp(START + 3600 * number, UTC).isoformat()


def arrays(toccf, folder, file="seed-0.npz"):
    found = {}
    for path in (toccf.workdir / folder).glob(f"*/{file}"):
        with np.load(path) as archive:
            found |= {(path.parent.name, name): a.tobytes() for name, a in archive.items()}
    assert found
    return found


def final_fits_of(toccf, rows, flags):
    """Those of a new data set that holds only these events."""
    shutil.rmtree(toccf.workdir / "alone", ignore_errors=True)
    toccf(f"prepare alone {flags} --shares 99/1 --from", write_log("alone.csv", rows))
    toccf(f"train --final {MODELS}")
    return arrays(toccf, "alone/final")


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_equals_that_of_a_file_with_only_the_events_before_its_moment(toccf, seed):
    rng = np.random.default_rng(seed)
    rows = [(user, item, time // 7200 * 7200) for user, item, time in events(seed, count=600)]
    times = [time for *_, time in rows]
    midnight = times[-1] // 86_400 * 86_400
    valid, test = (datetime.fromtimestamp(times[n], UTC).isoformat() for n in (400, 500))
    split, moments = [
        ("--split paper", (times[360], times[360])),
        ("--split chronological", (times[360], times[480])),
        (f"--split next-item --valid-from {valid} --test-from {test}", (times[400], times[500])),
        ("--horizon 3d", (midnight - 6 * 86_400, midnight - 3 * 86_400)),
    ][seed % 4]
    choices = (
        ["--repeats drop", "--repeats keep"],
        ["", "--window 12"],
        ["", "--k-core 2"],
        ["--ties hash", "--ties file"],
    )
    flags = " ".join(rng.choice(either) for either in choices)
    prepare_shop(toccf, f"{split} {flags}", rows)
    toccf(f"train {MODELS}")
    toccf(f"train --final {MODELS}")
    on_valid = "seed-0.npz" if moments[0] == moments[1] else "valid-seed-0.npz"
    fits = {
        moments[0]: arrays(toccf, "shop/models", on_valid),
        moments[1]: arrays(toccf, "shop/models"),
        np.inf: arrays(toccf, "shop/final"),
    }
    for moment, fitted in fits.items():
        assert fitted == final_fits_of(toccf, [row for row in rows if row[2] < moment], flags)


@pytest.mark.parametrize("flags", ["", "--window 10", "--k-core 4"])
def test_a_refit_is_the_same_with_and_without_a_valid_part(toccf, flags):
    fits = []
    for valid in (f"--valid-from {hour(500)}", ""):
        prepare_shop(toccf, f"--split chronological {valid} --test-from {hour(700)} {flags}")
        toccf("train -m trending")
        fits.append(arrays(toccf, "shop/models"))
    assert fits[0] == fits[1]


def test_a_fold_of_a_backtest_is_refitted_on_every_event_before_its_cut(toccf):
    prepare_shop(toccf)
    rows = toccf.rows(f"backtest -m trending --set half_life=3 --cuts {hour(700)} --format csv")
    prepare_shop(toccf, f"--split chronological --test-from {hour(700)}")
    toccf("train -m trending --set half_life=3")
    alone = toccf.rows("evaluate -m trending --format csv")
    assert [row["value"] for row in rows] == [row["value"] for row in alone]


def test_a_final_fit_learns_from_its_own_window(toccf):
    rows = events()
    prepare_shop(toccf, "--window 5", rows)
    toccf("train -m pop --final")
    recent = {(user, item) for user, item, time in rows if time > rows[-1][2] - 5 * 86_400}
    assert sum(float(row["score"]) for row in toccf.rows("recommend --cold -k 99")) == len(recent)


def test_a_final_model_is_stale_once_any_event_that_it_learnt_from_has_gone(toccf):
    # The dropped row follows `test`'s pair of the same user and item, so no part changes.
    rows = [(*row, "ok") for row in events()]
    rows += [(*rows[0][:2], START + 3600 * 850, "returned")] * 3
    Path("log.csv").write_text(
        "user,item,time,state\n" + "\n".join(",".join(map(str, r)) for r in rows)
    )
    dates = f"--split chronological --valid-from {hour(500)} --test-from {hour(700)}"
    dates += " --repeats drop"
    fingerprints, fits = [], []
    for name, where in (("shop", ""), ("shop", "--where state=ok"), ("new", "--where state=ok")):
        toccf(f"prepare {name} --from log.csv --repeats drop {dates} {where}")
        manifest = json.loads((toccf.workdir / name / "data/manifest.json").read_text())
        fingerprints.append(manifest["fingerprint"])
        assert ("stale" in toccf(f"status -d {name}").stdout) == (len(fits) == 1)
        toccf("train --final -m tsl --set T=2")
        fits.append(arrays(toccf, f"{name}/final"))
    assert len(set(fingerprints)) == 1
    assert fits[0] != fits[1] == fits[2]


def test_fits_and_trials_outlive_a_change_that_their_data_does_not_see(toccf):
    dates = f"--split chronological --valid-from {hour(500)} --test-from {hour(700)}"
    prepare_shop(toccf, dates, events())
    toccf("tune -m tsl --values T=2,3")
    prepare_shop(toccf, dates, events()[:800])
    assert "and ran 0" in toccf("tune -m tsl --values T=2,3").stderr
