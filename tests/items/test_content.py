"""The items' vectors, `content`, and the unseen items among the candidates."""

import numpy as np
import pytest
from items import boutique
from items.boutique import theme_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer

import toccf_cli
from toccf_cli.models.content import ContentParams, content_scorer
from toccf_cli.models.item_vectors import item_vectors
from toccf_cli.store.opening import open_folder
from toccf_cli.store.saved_models import current_models
from toccf_cli.store.scorer_files import read_scorer, write_scorer

PLUGIN = """
import numpy as np
import toccf_cli as toccf

def fit(params, log, seed):
    cheap = log.item_column("price").astype(float)
    return toccf.Popularity(log.item_features().sum(axis=1) - cheap)

MODEL = toccf.define_model(toccf.Params, fit)
"""


def stored(toccf):
    return open_folder("shop", toccf.workdir / "shop")


def with_vectors():
    rng = np.random.default_rng(0)
    rows = [(*row, str(rng.normal(size=5).round(2).tolist())) for row in boutique.products()]
    return rows[3:], (*boutique.HEADER, "vector")


@pytest.mark.parametrize("added", ["", "--added launched"])
def test_vectors_are_scikit_learns_tf_idf_fitted_on_the_items_known_at_the_cut(toccf, shop, added):
    shop(f"--test-from 2023-02-01 {added}")
    view = stored(toccf).view("train")
    assert view.n_seen < len(view.candidate_ids) == (200 if not added else 120)
    texts = {row[0]: f"{row[1]} {row[2].replace(' ', '')}" for row in boutique.products()}
    texts = [texts[item] for item in view.candidate_ids]
    words = TfidfVectorizer().fit(texts).vocabulary_
    vectorizer = TfidfVectorizer(binary=True, vocabulary=words).fit(texts[: view.n_known])
    known_words = vectorizer.transform(texts[: view.n_known]).getnnz(axis=0) > 0
    expected = vectorizer.transform(texts)[:, known_words]
    ours = item_vectors(view, len(texts)).as_matrix()
    assert ours.shape == expected.shape
    assert_allclose((ours @ ours.T).toarray(), (expected @ expected.T).toarray(), atol=1e-6)


def test_scores_equal_a_naive_sum_in_any_company_and_after_saving(toccf, shop, tmp_path):
    shop("--features title --features price --features vector", *with_vectors())
    view = stored(toccf).view("train")
    scorer = content_scorer(view, ContentParams(decay=0.7, popularity=0.2))
    vectors = item_vectors(view, len(view.candidate_ids)).as_matrix().toarray()
    lacking = np.isin(view.candidate_ids, ["p0", "p1", "p2"])
    assert_allclose(
        np.linalg.norm(vectors, axis=1)[: view.n_seen], ~lacking[: view.n_seen], atol=1e-6
    )
    users = np.append(view.item_users, np.zeros(len(vectors) - view.n_items))
    rows = np.arange(view.n_users, dtype=np.int32)
    scores = scorer.scores(view, rows)
    for row in rows[:20, None]:
        items = view.sequences.take(row).items
        weights = 0.7 ** np.arange(len(items))[::-1]
        naive = vectors @ (weights @ vectors[items]) / weights.sum() * (1 + users) ** 0.2
        assert_allclose(scores[row][0], naive, atol=1e-5)
        assert_array_equal(scorer.scores(view.take(row), row), scores[row])
        parts, bias = scorer.contributions(view.take(row), row[0], np.arange(len(vectors)))
        assert_allclose(parts.sum(axis=1) + bias, naive, atol=1e-5)
    write_scorer(tmp_path / "scorer.npz", scorer)
    assert_array_equal(read_scorer(tmp_path / "scorer.npz").scores(view, rows), scores)


def test_content_lists_explains_and_finds_the_like_of_unseen_items(toccf, shop, tmp_path):
    shop()
    rows = toccf.rows("recommend -m content --user u8 -k 40 --explain")
    unseen = [row for row in rows if int(row["item"][1:]) >= 170]
    assert unseen
    assert theme_of(unseen[0]["item"]) == theme_of(unseen[0]["because_1"]) == theme_of("u8")
    (tmp_path / "new.csv").write_text(f"user,item\nu8,{unseen[0]['item']}\n")
    again = toccf.rows("recommend -m content -k 40 --history new.csv")
    assert unseen[0]["item"] not in {row["item"] for row in again}
    for model in ("content", "pop"):
        like = int(toccf.rows(f"similar p199 -m {model}")[0]["similar"][1:])
        assert sum(like % n == 199 % n for n in (5, 6, 7)) == 2  # of size, theme and brand


def test_only_content_and_other_tools_recall_unseen_items(toccf, shop, tmp_path):
    shop()
    task = stored(toccf).task("test")
    pairs = zip(task.truth.entry_rows(), task.truth.items, strict=True)
    lists = [
        (task.truth.user_ids[user], rank, task.truth.item_ids[item])
        for rank, (user, item) in enumerate(pairs)
        if item >= task.train.n_items
    ]
    boutique.write(tmp_path / "oracle.csv", lists, ("user", "rank", "item"))
    line = "evaluate -m pop -m content --lists oracle=oracle.csv -k 10"
    assert "Unseen recall@10" in toccf(line).stdout
    rows = toccf.rows(f"{line} --metric unseen-recall,rare-recall --format csv")
    value = {(r["model"], r["metric"]): float(r["value"]) for r in rows if r["group"] == "all"}
    assert value["pop", "unseen-recall"] == 0 < value["content", "unseen-recall"]
    assert 0 < value["oracle", "rare-recall"] < value["oracle", "unseen-recall"] == 1


def test_an_edit_makes_only_the_fits_that_read_it_stale(toccf, shop, tmp_path):
    (tmp_path / "cheap.py").write_text(PLUGIN)
    toccf("models --check cheap.py:MODEL")
    toccf("prepare shop --from orders.csv --repeats drop")
    plain_key = stored(toccf).task("valid").key
    shop()
    assert stored(toccf).task("valid").key == plain_key
    toccf("train -m pop -m content -m cheap.py:MODEL")

    def current_after(row, column):
        rows = list(map(list, boutique.products()))
        rows[row][column] = "2.25"
        shop("", rows)
        return set(current_models(stored(toccf)))

    assert current_after(0, 1) == {"pop"}
    assert current_after(0, 3) == {"pop", "content"}
    assert current_after(199, 1) == {"pop", "cheap"}


def test_a_model_in_memory_that_reads_the_table_is_fitted_again_after_an_edit(toccf, shop):
    fits = []

    def fit(params, log, seed):
        return toccf_cli.Popularity((log.item_column("stock") == "yes") * 1.0)

    model = toccf_cli.define_model(toccf_cli.Params, fit, name="stocked")
    for stock in ("yes", "no"):
        shop(
            "", [(*row[:4], stock if row[0] == "p5" else "", row[5]) for row in boutique.products()]
        )
        toccf_cli.train(model, final=True, workdir=toccf.workdir)
        fits.append(toccf_cli.recommend(model, k=1, cold=True, workdir=toccf.workdir)[0]["score"])
    assert fits == [1, 0]


def test_content_without_a_table_says_how_to_give_one(toccf, shop):
    toccf("prepare shop --from orders.csv")
    assert "--catalog FILE" in toccf("train -m content", code=2).stderr
