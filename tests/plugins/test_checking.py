"""`define_model`'s refusals, what a scorer can hold, and `toccf models --check`."""

from pathlib import Path

import numpy as np
import pytest
from builders import interactions
from numpy.testing import assert_equal
from plugins.examples import edit
from pydantic import create_model
from scipy.sparse import coo_array

import toccf_cli
from toccf_cli.models.plugins import custom_scorer
from toccf_cli.store.scorer_files import read_scorer, write_scorer

COUNTS = "np.bincount(log.items[recent], minlength=log.n_items)"
RETURN = "return self.chances[last]"


def test_the_manuals_models_and_built_in_ones_pass(lab):
    lines = lab("models --check recent.py:MODEL follows.py:MODEL ease").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 19


@pytest.mark.parametrize(
    ("file", "old", "new", "finding"),
    [
        ("recent", COUNTS, f"{COUNTS}[1:]", "give it numbers of shape"),
        ("recent", COUNTS, f"{COUNTS} * np.nan", "NaN"),
        ("recent", COUNTS, f"{COUNTS} * 0", "Every item has the same score"),
        ("recent", COUNTS, "np.random.default_rng().random(log.n_items)", "one seed differ"),
        ("recent", COUNTS, "np.random.default_rng(seed).random(log.n_items)", "random=False"),
        ("recent", f"toccf.Popularity({COUNTS})", COUNTS, "returned ndarray, not a scorer"),
        ("recent", "    recent =", "    log.items[0] = 0\n    recent =", "read-only"),
        ("recent", "[7, 30, 90]", "[7, 'long']", "days is 'long'"),
        ("follows", RETURN, f"{RETURN}.T", "one row for each"),
        ("follows", RETURN, f"{RETURN} - np.inf", "infinite"),
        ("follows", RETURN, f"{RETURN} / log.n_users", "change with the others"),
        ("follows", RETURN, "return self.chances[log.rows % 9]", "serves_histories = False"),
        ("follows", "= chances ", "= chances; self.f = print ", "in f, which cannot be saved"),
        ("follows", "scorer=Follows, ", "", "`scorer=Follows`"),
    ],
)
def test_it_says_what_is_wrong(lab, file, old, new, finding):
    edit(f"{file}.py", old, new)
    output = lab(f"models --check {file}.py:MODEL", code=1).stdout
    assert finding in output[output.index("FAILED") :]


class Params(toccf_cli.Params):
    rate: float = 1.0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": dict}, "subclass of toccf.Params"),
        ({"fit": lambda log: None}, r"fit\(params, log, seed\)"),
        ({"fit": lambda params, log, seed: (yield)}, "not yield"),
        ({"epochs": "rate"}, "seed, epoch, previous"),
        ({"epochs": "rate", "fit": lambda *_: None}, "as an int"),
        ({"grid": {"rat": [1]}}, "did you mean 'rate'"),
        ({"grid": {"rate": 1}}, "list of values"),
        ({"params": create_model("P", __base__=Params, at=(Path, Path()))}, "in a config"),
        ({"patience": 2}, "needs `epochs`"),
        ({"scorer": dict}, "subclass of toccf.CustomScorer"),
    ],
)
def test_a_bad_definition_is_refused(arguments, message):
    with pytest.raises(toccf_cli.UsageError, match=message):
        toccf_cli.define_model(**{"params": Params, "fit": lambda p, log, seed: 0} | arguments)


def test_a_custom_scorer_is_saved_with_all_that_it_holds(tmp_path, monkeypatch):
    class Holder(toccf_cli.CustomScorer):
        pass

    monkeypatch.setitem(custom_scorer.CLASSES, "hash", Holder)
    held = {"n": 3, "x": 0.5, "on": True, "text": "a:b", "none": None, "empty": {}}
    held |= {"when": np.datetime64("2020-01-02"), "net": {"a.b": np.eye(2), "deep": {"n": 1}}}
    scorer = Holder()
    vars(scorer).update(held, links=coo_array(np.triu(np.ones((2, 3)))))
    write_scorer(
        tmp_path / "s.npz", custom_scorer.pack(scorer, "m:M", "hash", interactions([[0, 1, 2]]))
    )
    loaded = vars(read_scorer(tmp_path / "s.npz").unpacked())
    assert_equal(loaded.pop("links").toarray(), scorer.links.toarray())
    assert_equal(loaded, held)
    assert {k: type(v) for k, v in loaded.items()} == {k: type(v) for k, v in held.items()}
