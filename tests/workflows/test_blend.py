import json
import shutil
from pathlib import Path

import pytest
from commands import ROOT, SMALL_DEMO

QUICK = "tune -m blend --set components=ease"


def blend_params(toccf):
    manifest = toccf.workdir / "demo" / "models" / "blend" / "manifest.json"
    return json.loads(manifest.read_text())["params"]


def ndcg(rows):
    wanted = ("all", "ndcg", "5")
    return {
        r["model"]: float(r["value"]) for r in rows if (r["group"], r["metric"], r["k"]) == wanted
    }


def test_best_runs_on_any_prepared_log_and_the_blend_says_what_it_chose(toccf):
    toccf(SMALL_DEMO, "--split", "chronological", "--repeats", "keep")
    table = toccf("run --set T=3", ROOT / "configs" / "best.yaml").stdout
    assert all(words in table for words in ("tsl-scaled", "buy-again", "warm: ", "cold: "))
    assert "parts" not in table  # a summary, and not the whole list
    assert len(toccf.rows("recommend -m blend --cold -k 4")) == 4


def test_with_no_config_it_tunes_its_components_and_beats_them(toccf):
    toccf("prepare demo --events 20000 --users 1000 --items 300")
    toccf("tune -m blend")
    assert [path.name for path in (toccf.workdir / "demo" / "models").iterdir()] == ["blend"]
    assert "and ran 0" in toccf("tune -m tsl -m ease").stderr
    scores = ndcg(toccf.rows("evaluate --format csv"))
    assert scores["blend"] > max(scores["tsl"], scores["ease"], 1.1 * scores["trending"])


def test_it_learns_two_numbers_per_part_without_test_and_for_any_workers(toccf):
    toccf(SMALL_DEMO, "--split", "chronological")
    toccf(QUICK, "--workers", 1)
    first = blend_params(toccf)
    toccf.delete_test_part()
    assert all(part.keys() == {"name", "kind", "params", "cold", "warm"} for part in first["parts"])
    toccf(QUICK, "--workers", 2, "--force")
    assert blend_params(toccf) == first


def test_its_recorded_config_repeats_it_and_its_score_on_valid_is_real(toccf):
    toccf(SMALL_DEMO)
    toccf(QUICK)
    (tuned,) = toccf.results("tuning.csv")
    rows = toccf.rows("evaluate -m blend --on valid --format csv")
    assert ndcg(rows)["blend"] == pytest.approx(float(tuned["value"]), abs=1e-12)
    shutil.copy(toccf.workdir / "demo" / "models" / "blend" / "config.yaml", "again.yaml")
    shutil.rmtree(toccf.workdir)
    toccf("prepare -c again.yaml")
    toccf("train -c again.yaml")
    assert toccf.rows("evaluate -m blend --on valid --format csv") == rows


def test_the_final_blend_serves_a_known_history_under_a_new_id(toccf):
    toccf(SMALL_DEMO, "--repeats", "keep")
    toccf(QUICK)
    toccf("train -m blend --final")
    item = toccf.rows("recommend -m blend --cold")[-1]["item"]
    Path("new.csv").write_text(f"user,item\nann,{item}\nbo,{item}\n")
    rows = toccf.rows("recommend -m blend --history new.csv --explain")
    assert [row["item"] for row in rows[:10]] == [row["item"] for row in rows[10:]]
    assert item in {row["because_1"] for row in rows}


@pytest.mark.parametrize(("components", "words"), [("eese", "ease"), ("blend", "cannot hold")])
def test_a_bad_component_is_refused(toccf, components, words):
    toccf(SMALL_DEMO)
    assert words in toccf(f"tune -m blend --set components={components}", code=2).stderr


def test_a_diverging_component_is_named_and_a_grid_for_others_leaves_ials_alone(toccf):
    Path("c.yaml").write_text(
        "models: {blend: {components: [tsl, ials]}, tsl: {gamma: 50}}\n"
        "tune: {grid: {alpha: [0.001], T: [7]}}"
    )
    toccf(SMALL_DEMO)
    assert "blend leaves out tsl" in toccf("tune -m blend -c c.yaml").stderr
    trials = [json.loads(path.read_text()) for path in (toccf.workdir / "demo/trials").iterdir()]
    assert {trial["params"]["T"] for trial in trials if trial["kind"] == "ials"} == {15}
    assert "flatter" in toccf("evaluate -m blend --on valid").stdout


def test_without_valid_an_experiment_goes_on_without_its_blend(toccf):
    Path("c.yaml").write_text("models: {ease: {}, blend: {}}")
    toccf(SMALL_DEMO, "--shares", "80/20")
    assert "Left out" in toccf("train -c c.yaml").stderr
    assert "Not tuned: ease" in toccf("evaluate -c c.yaml").stdout
