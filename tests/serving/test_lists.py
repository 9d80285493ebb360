"""What `recommend` and `similar` list."""

import shlex

import numpy as np
import pytest
from builders import SINGLE_MODELS
from commands import csv_rows
from serving.shop import EVENTS, ITEMS, USERS, column, seen_by, without_user, write_log

from toccf_cli.evaluation import block_ranking
from toccf_cli.serving import recommender
from toccf_cli.serving.recipients import nearest_id
from toccf_cli.store.saved_models import SavedModel

each_model = pytest.mark.parametrize("name", SINGLE_MODELS)


def lines(path, *ids):
    path.write_text("".join(f"{each}\n" for each in ids), encoding="utf-8")
    return shlex.quote(str(path))


@each_model
def test_everyone_gets_unseen_items_best_first(shop, name):
    rows = shop.rows(f"recommend -m {name} -k 4 --raw")
    assert list(rows[0]) == ["user", "rank", "item", "score"]
    assert column(rows, "user") == [user for user in sorted(USERS) for _ in range(4)]
    for first in range(0, len(rows), 4):
        listed = rows[first : first + 4]
        scores = [float(score) for score in column(listed, "score")]
        assert column(listed, "rank") == ["1", "2", "3", "4"]
        assert scores == sorted(scores, reverse=True)
        assert len(set(column(listed, "item")) & set(ITEMS) - seen_by(listed[0]["user"])) == 4


def test_named_users_get_the_same_lists_as_among_everyone_in_any_block(shop, monkeypatch):
    everyone = shop.rows("recommend -m tsl --explain")
    named = shop.rows("recommend -m tsl --explain --user 7 --user 007 --user 7")
    assert named == [row for user in ("7", "007") for row in everyone if row["user"] == user]
    monkeypatch.setattr(recommender, "BLOCK_ROWS", 70)
    assert shop.rows("recommend -m tsl --explain --workers 1") == everyone


def test_a_k_above_the_catalogue_lists_every_unseen_item_once(shop):
    rows = shop.rows("recommend -m ease --user NA -k 1000000000 --raw")
    assert sorted(column(rows, "item")) == sorted(set(ITEMS) - seen_by("NA"))


@each_model
def test_a_known_history_under_a_new_id_gets_the_same_list(shop, name, tmp_path):
    events = [(f"new-{user}", item, time) for user, item, time in EVENTS]
    history = write_log(tmp_path / "history.csv", events)
    if name == "bpr":
        error = shop("recommend -m bpr --history", history, code=1).stderr
        assert "bpr learns a vector per user, so it cannot serve --history" in error
    else:
        new = shop.rows(f"recommend -m {name} --raw --history", history)
        known = shop.rows(f"recommend -m {name} --raw")
        assert new == [row | {"user": f"new-{row['user']}"} for row in known]


def test_fresh_events_add_to_a_known_users_history(shop, tmp_path):
    before = shop.rows("recommend -m ease --user NA --raw")
    fresh = (before[0]["item"], 1_708_000_000)
    whole = [("twin", item, time) for user, item, time in EVENTS if user == "NA"]
    history = write_log(tmp_path / "h.csv", [("NA", *fresh), ("twin", *fresh), *whole])
    rows = shop.rows("recommend -m ease --raw --history", history)
    assert column(rows, "user") == ["NA"] * 10 + ["twin"] * 10
    assert without_user(rows[:10]) == without_user(rows[10:])
    assert fresh[0] not in column(rows, "item")
    assert shop.rows("recommend -m ease --raw --user twin --history", history) == rows[10:]


def test_a_history_of_unknown_items_gets_a_warning_and_the_cold_list(shop):
    result = shop("recommend -m ease --history -", stdin="user,item\n(cold),85123a\n")
    assert "Ignoring 1 of 1 history events" in result.stderr
    assert "the nearest ID is '85123A'" in result.stderr
    assert result.stdout == shop("recommend -m ease --cold").stdout


def test_an_unknown_user_is_an_error_that_names_the_nearest_id(shop):
    result = shop("recommend -m tsl --user 7 --user 17850", code=1)
    assert "no user '17850'; the nearest ID is '17850.0'" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("114508", "0114508"), ("42.0", "42"), ("müller ", "Müller"), ("smiht", "smith"), ("", "")],
)
def test_the_nearest_id(typed, meant):
    ids = ["0114508", "1145080", "114509", "42", "42.1", "Müller", "muller", "smith", meant]
    assert nearest_id(typed, ids) == meant


@each_model
def test_the_cold_list_is_never_all_zero(shop, name):
    scores = [float(score) for score in column(shop.rows(f"recommend -m {name} --cold"), "score")]
    assert len(scores) == 10
    assert scores[0] > scores[-1]


def test_where_neighbours_run_out_the_list_goes_on_by_popularity(shop):
    cold = shop.rows("recommend -m icf-cosine --cold -k 100")
    popularity = {row["item"]: float(row["score"]) for row in cold}
    rows = shop.rows("recommend -m icf-cosine --user NA -k 100")
    filling = [popularity[row["item"]] for row in rows if float(row["score"]) == 0]
    assert 5 < len(filling) < len(rows)
    assert filling == sorted(filling, reverse=True)
    assert float(rows[-len(filling)]["score"]) == 0


def test_allow_and_deny_filter_before_the_cut(shop, tmp_path):
    full = column(shop.rows("recommend -m tsl --user 7 -k 100 --raw"), "item")
    allow = lines(tmp_path / "allow.txt", *full[3::2], *seen_by("7"), "no-such-item")
    deny = lines(tmp_path / "deny.txt", full[0], full[5])
    ask = "recommend -m tsl --user 7 -k 3 --raw"
    assert column(shop.rows(f"{ask} --deny {deny}"), "item") == full[1:4]
    both = shop.rows(f"{ask} --allow {allow} --deny {deny}")
    assert column(both, "item") == [full[3], full[7], full[9]]
    assert "'no-such-item'" in shop(f"{ask} --allow {allow}").stderr
    assert "leave no item" in shop(f"{ask} --allow {deny} --deny {deny}", code=1).stderr


def test_titles_are_joined_to_items_and_to_reasons(shop, tmp_path):
    titles = {item: f"Film, {item}" for item in ITEMS[1:]}
    movies = write_log(tmp_path / "movies.csv", titles.items(), ("movieId", "title"))
    rows = shop.rows("recommend -m ease --raw --explain --titles", movies)
    assert ITEMS[0] in column(rows, "item")
    for row in rows:
        assert row["title"] == titles.get(row["item"], "")
        assert row["because_2_title"] == titles.get(row["because_2"], "")
    others = write_log(tmp_path / "others.csv", [("x", "X")], ("item", "title"))
    refusal = shop("similar 7 -m ease --titles", others, code=1).stderr
    assert "names none of the log's items" in refusal


def test_titles_in_another_encoding_take_the_flag_that_the_error_names(shop, tmp_path):
    movies = tmp_path / "movies.csv"
    movies.write_text("item,title\n7,Amélie\n", encoding="cp1252")
    assert "--encoding" in shop("recommend -m ease --titles", movies, code=1).stderr
    rows = shop.rows("recommend -m ease --encoding cp1252 --titles", movies)
    assert {row["title"] for row in rows if row["item"] == "7"} == {"Amélie"}


@pytest.mark.parametrize(
    "name", ["tsl", "fism", "ease", "ials", "rp3beta", "icf-jaccard", "markov", "tale"]
)
def test_explanations_name_history_items_and_add_up(shop, name):
    rows = shop.rows(f"recommend -m {name} -k 3 --raw --explain")
    assert any(column(rows, "because_3"))
    for row in rows:
        shares = [float(row[f"contribution_{place}"]) for place in (1, 2, 3)]
        reasons = [row[f"because_{place}"] for place in (1, 2, 3)]
        assert shares == sorted(shares, reverse=True)
        assert [bool(reason) for reason in reasons] == [share > 0 for share in shares]
        assert set(reasons) - {""} <= seen_by(row["user"])
        total = sum(shares) + float(row["rest"]) + float(row["bias"])
        assert total == pytest.approx(float(row["score"]), rel=1e-4, abs=1e-7)


def test_the_first_reason_is_the_item_with_the_largest_weight(shop):
    history = "user,item\nnew,007\nnew,NA\nnew,item3\n"
    listed = shop("recommend -m ease -k 1 --explain --history -", stdin=history).stdout
    _, _, item, _, reason, *_ = listed.splitlines()[1].split(",")
    weights = {
        source: float(row["score"])
        for source in ("007", "NA", "item3")
        for row in shop.rows(f"similar {source} -m ease -k 100")
        if row["similar"] == item
    }
    assert reason == max(weights, key=weights.get)


def test_similar_items_are_by_the_similarity_that_tsl_learnt(shop, copied, tmp_path):
    saved = SavedModel.open(copied)
    scorer, ids = saved.scorer(0), saved.history().item_ids.tolist()
    learnt = scorer.item_factors @ scorer.history_factors[ids.index("NA")]
    expected = [ids[item] for item in np.argsort(-learnt) if ids[item] != "NA"]
    rows = shop.rows("similar NA -m tsl -k 5 --raw")
    assert list(rows[0]) == ["item", "rank", "similar", "score"]
    assert column(rows, "similar") == expected[:5]
    deny = lines(tmp_path / "deny.txt", expected[0])
    assert (
        column(shop.rows(f"similar NA -m tsl -k 4 --raw --deny {deny}"), "similar") == expected[1:5]
    )


def test_similar_leaves_out_items_that_the_model_does_not_link(shop):
    scores = column(shop.rows("similar item20 -m icf-cosine -k 100"), "score")
    assert 5 <= len(scores) < len(ITEMS) - 1
    assert min(map(float, scores)) > 0


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("recommend -m bpr --explain", 1, "leave out --explain"),
        ("recommend -m tsl --cold --user 7", 2, "leave out --user"),
        ("recommend -m tsl -m ease", 2, "give -m once"),
        ("recommend -m tls", 2, "did you mean 'tsl'"),
        ("recommend", 2, "choose with -m"),
        ("recommend -m tsl -k 0", 2, "-k"),
        ("recommend -m tsl --history no-such-file.csv", 1, "no-such-file.csv"),
        ("recommend -m tsl --format parquet", 2, "give --out"),
        ("recommend -m tsl --out lists.xlsx", 2, "should end in .csv"),
        ("similar 85123a -m tsl", 1, "the nearest ID is '85123A'"),
        ("similar 7 -m pop", 1, "has no item similarity"),
    ],
)
def test_refusals_say_what_to_do(shop, line, code, words):
    result = shop(line, code=code)
    assert words in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("name", ["pop", "buy-again", "icf-cosine", "markov", "tsl", "ials"])
def test_a_large_catalogues_shortcuts_change_no_byte(shop, name, monkeypatch):
    line = f"recommend -m {name} -k 30 --explain" if name != "pop" else "recommend -m pop"
    expected = shop(line).stdout
    monkeypatch.setattr(block_ranking, "SHORTCUT_ITEMS", 0)
    assert shop(line).stdout == expected


@pytest.mark.parametrize("name", ["ease", "icf-cosine"])
def test_an_item_that_is_denied_to_one_user_stays_in_the_other_lists(shop, tmp_path, name):
    ask = f"recommend -m {name} --raw --user 7 --user NA"
    full = shop.rows(f"{ask} -k 100")
    mine, theirs = ([row["item"] for row in full if row["user"] == user] for user in ("7", "NA"))
    denied = [item for item in mine if item in theirs][::2]
    pairs = write_log(tmp_path / "pairs.csv", [("7", item) for item in denied], ("user", "item"))
    left = [item for item in mine if item not in denied]
    assert column(shop.rows(f"{ask} -k 100 --deny", pairs), "item") == left + theirs
    allowed = shop(f"{ask} -k 4 --allow", pairs)
    assert column(csv_rows(allowed.stdout), "item") == denied[:4]
    assert "1 of 2 users get no list" in allowed.stderr
    assert "no row for '(cold)'" in shop("recommend -m ease --cold --allow", pairs, code=1).stderr
    assert "remove the user column" in shop("similar 7 -m ease --deny", pairs, code=1).stderr


def test_a_history_joins_a_user_whose_id_the_log_wrote_as_a_float(shop):
    plain, dotted = (
        shop("recommend -m ease --history -", stdin=f"user,item\n{user},item29\n").stdout
        for user in ("17850", "17850.0")
    )
    assert plain == dotted


def test_a_history_with_its_columns_swapped_is_refused_until_it_has_a_header(shop):
    ask = "recommend -m ease --history -"
    assert "Give it a header" in shop(ask, stdin="item3,new1\n", code=1).stderr
    mended = shop(ask, stdin="item,user\nitem3,new1\n").stdout
    assert mended == shop(ask, stdin="new1,item3\n").stdout
