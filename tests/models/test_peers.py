"""Unweighted models against implicit and irspack, on the items that each user has not seen."""

import numpy as np
import pytest
from builders import random_interactions
from models import twins
from models.fitting import all_scores, fit
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix

pytestmark = pytest.mark.filterwarnings("ignore:::implicit")

TRAIN = random_interactions(3, users=80, items=40)
PAIRS = csr_matrix(twins.pair_weights(TRAIN))
USERS = np.arange(TRAIN.n_users)


def assert_same(scorer, expected):
    unseen = PAIRS.toarray() == 0
    assert expected[unseen].std() > 0.01
    assert_allclose(all_scores(scorer, TRAIN)[unseen], expected[unseen], atol=1e-4)


def test_ease():
    peer = pytest.importorskip("irspack").DenseSLIMRecommender(PAIRS, reg=10.0).learn()
    assert_same(fit("ease", TRAIN, regularization=10.0), peer.get_score(USERS))


@pytest.mark.parametrize("beta", [0.0, 0.6])
def test_rp3beta(beta):
    peer = pytest.importorskip("irspack").RP3betaRecommender(PAIRS, beta=beta).learn()
    assert_same(fit("rp3beta", TRAIN, beta=beta), peer.get_score(USERS))


def test_icf_cosine():
    peer = pytest.importorskip("implicit.nearest_neighbours").CosineRecommender(K=TRAIN.n_items)
    peer.fit(PAIRS, show_progress=False)
    assert_same(fit("icf-cosine", TRAIN, neighbors=40), (PAIRS @ peer.similarity).toarray())


def test_icf_jaccard():
    peer = pytest.importorskip("irspack").JaccardKNNRecommender(PAIRS, top_k=40).learn()
    assert_same(fit("icf-jaccard", TRAIN, neighbors=40), peer.get_score(USERS))


def test_ials_from_the_same_start():
    given = {"d": 5, "confidence": 3.0, "regularization": 2.0, "cg_steps": 20}
    start = fit("ials", TRAIN, T=1, **given)
    peer = pytest.importorskip("implicit.cpu.als").AlternatingLeastSquares(
        factors=5, regularization=2.0, alpha=4.0, iterations=4, use_cg=False, num_threads=1
    )
    peer.user_factors, peer.item_factors = start.user_factors.copy(), start.item_factors.copy()
    peer.fit(PAIRS, show_progress=False)
    users = peer.recalculate_user(USERS, PAIRS)
    assert_same(fit("ials", TRAIN, T=5, **given), users @ peer.item_factors.T)
