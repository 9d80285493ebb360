"""`ranker` from the command line."""

import re

import pytest
from ranker.shoppers import timeline, write_csv

from toccf_cli.models.ranker import cuts, forest, trainer

TSL = "models: {small: {kind: tsl, T: 3, grid: []}, ranker: {components: [small, buy-again]}}"
OWN_MODEL = """
import numpy as np
import toccf_cli as toccf

def fit(params, log, seed):
    return toccf.Popularity(np.bincount(log.items[-200:], minlength=log.n_items))

MODEL = toccf.define_model(toccf.Params, fit, random=False)
"""


@pytest.fixture
def shop(toccf, tmp_path, monkeypatch):
    monkeypatch.setattr(forest, "ROUNDS", 5)
    monkeypatch.setattr(cuts, "MOST_CUTS", 4)
    monkeypatch.setattr(trainer, "PLENTY_OF_USERS", trainer.FEWEST_USERS)  # so that trees grow
    path = write_csv(timeline("habit"), tmp_path / "orders.csv")
    return lambda flags: toccf(f"prepare shop --repeats keep {flags} --from", path)


def test_it_needs_no_tuning_and_explains_in_words(toccf, shop, tmp_path):
    shop("--horizon 7d")
    toccf("train -m ranker --final")
    (tmp_path / "new.csv").write_text("user,item\n" + "newcomer,i7\n" * 4)
    rows = toccf.rows("recommend -m ranker --history new.csv --explain --format csv")
    assert (rows[0]["item"], len(rows)) == ("i7", 10)
    assert "the user cho" in rows[0]["because_1"]
    terms = ("contribution_1", "contribution_2", "contribution_3", "rest", "bias")
    for row in rows:
        assert sum(float(row[t]) for t in terms) == pytest.approx(float(row["score"]), abs=1e-3)
    assert len(toccf.rows("recommend -m ranker --cold -k 100 --format csv")) == 100


@pytest.mark.parametrize(
    ("split", "told"),
    [
        ("last-out --valid-as history", True),
        ("last-out --valid-as refit", False),
        ("last-out --valid-as unused", False),
        ("paper", False),
    ],
)
def test_the_table_says_when_the_trees_learnt_from_valid(toccf, shop, split, told):
    shop(f"--split {split}")
    toccf("train -m ranker")
    for part, expected in (("test", told), ("valid", False)):
        table = " ".join(toccf(f"evaluate -m ranker --on {part}").stdout.split())
        assert ("also learnt from valid" in table) == expected


def test_the_report_says_what_it_leans_on(toccf, shop):
    shop("--horizon 7d")
    toccf("train -m ranker")
    toccf("report -m ranker")
    page = (toccf.workdir / "shop" / "results" / "report.html").read_text(encoding="utf-8")
    table = page.partition("What it leans on")[2].partition("</table>")[0]
    shares = [int(share) for share in re.findall(r"(\d+)%", table)]
    assert (len(shares), max(shares)) == (4, shares[-1])


def test_the_table_says_when_it_fell_back(toccf, shop):
    toccf("prepare demo --events 150 --users 30 --items 20 --split chronological")
    toccf("train -m ranker")
    assert "too little history for trees" in " ".join(toccf("evaluate").stdout.split())


def test_other_models_can_be_components(toccf, shop, tmp_path):
    shop("--horizon 7d")
    (tmp_path / "config.yaml").write_text(TSL)
    assert "toccf tune" in toccf("train -m ranker -c config.yaml", code=1).stderr
    assert "also uses small, buy-again" in toccf("tune -m ranker -c config.yaml --periods 1").stdout
    rows = toccf.rows("recommend -m ranker --explain --format csv -k 3")
    assert any(row[f"because_{n}"] == "scored highly by buy-again" for row in rows for n in "123")


def test_a_users_own_model_can_be_a_component(toccf, shop, tmp_path):
    shop("--horizon 7d")
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    assert "also uses mine" in toccf("tune -m ranker --set components=mine.py:MODEL").stdout
    assert len(toccf.rows("recommend -m ranker --user u1 --format csv")) == 10
