"""The files and streams that lists are written to."""

import csv
import io
import json
import os
import subprocess
import tracemalloc

import numpy as np
import polars
import pytest
from commands import COMMAND, csv_rows
from serving.shop import AWKWARD, ITEMS, USERS, column

from toccf_cli.data.options import DataOptions
from toccf_cli.data.view import View
from toccf_cli.models.scorers import Popularity
from toccf_cli.serving import recommender
from toccf_cli.serving.list_files import write_blocks
from toccf_cli.spreadsheet import guard, unguard, write_csv
from toccf_cli.store.choices import Choice

READERS = {
    "csv": lambda path: csv_rows(path.read_text(encoding="utf-8")),
    "jsonl": lambda path: [*map(json.loads, path.read_text(encoding="utf-8").splitlines())],
    "parquet": lambda path: polars.read_parquet(path).to_dicts(),
}


@pytest.mark.parametrize(("name", "number"), [("tsl", np.float32), ("trending", np.float64)])
def test_every_format_has_the_same_exact_ids_and_scores(shop, tmp_path, monkeypatch, name, number):
    monkeypatch.setattr(recommender, "BLOCK_ROWS", 1000)
    tables = []
    for ending, read in READERS.items():
        path = tmp_path / f"lists.{ending}"
        raw = "--raw" * (ending == "csv")
        result = shop(f"recommend -m {name} -k 50 {raw} --out", path)
        rows = read(path)
        assert result.stdout == ""
        assert f"Wrote {len(rows):,} rows" in result.stderr
        tables.append([(r["user"], int(r["rank"]), r["item"], number(r["score"])) for r in rows])
        assert (set(column(rows, "user")), set(column(rows, "item"))) == (set(USERS), set(ITEMS))
    assert tables[0] == tables[1] == tables[2]


def test_csv_guards_what_a_spreadsheet_would_run_and_says_so_once(shop):
    result = shop("recommend -m pop -k 50")
    rows = csv_rows(result.stdout)
    for name, ids in (("user", USERS), ("item", ITEMS)):
        assert set(column(rows, name)) == set(ids) - {"=1+1", "@x"} | {"'=1+1", "'@x"}
    assert result.stderr.count("--raw") == 1
    assert "--raw" not in shop("recommend -m pop --format jsonl").stderr


@pytest.mark.parametrize("text", ["=x", "+x", "-x", "@x", "\tx", "\rx", "'=x", "-1+1", "-٣", "-"])
def test_guarded_text_reads_back(text):
    assert guard(text) == "'" + text
    assert unguard(guard(text)) == text


@pytest.mark.parametrize("text", ["-5", "+1.5e-3", "-.5", "x=1", "'x", "'", ""])
def test_plain_text_and_numbers_need_no_guard(text):
    assert guard(text) == unguard(text) == text


def test_no_text_can_break_out_of_its_cell(tmp_path):
    texts = ["a\r=cmd()", "a\n=cmd()", 'a",=cmd()', "a,=cmd()", "{}", "%s", "a\u2028b"]
    out = io.StringIO(newline="")
    write_csv(out, ["text", "rank", "none"], [(text, 0.1 + 0.2, None) for text in texts])
    out.seek(0)
    assert list(csv.reader(out))[1:] == [[text, "0.30000000000000004", ""] for text in texts]
    block = {"text": np.array(texts, object), "rank": np.arange(len(texts))}
    write_blocks(tmp_path / "out.csv", [block], "csv", raw=False)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        assert column(csv.DictReader(file), "text") == texts


@pytest.mark.parametrize("ending", READERS)
def test_no_rows_make_an_empty_file(shop, tmp_path, ending):
    (tmp_path / "allow.txt").write_text("7\n")
    path = tmp_path / f"similar.{ending}"
    result = shop("similar 7 -m tsl --allow", tmp_path / "allow.txt", "--out", path)
    assert "none of the items on offer" in result.stderr
    assert READERS[ending](path) == []


@pytest.mark.parametrize("form", READERS)
def test_a_failure_leaves_the_earlier_file(tmp_path, form):
    def blocks():
        yield {"rank": np.arange(3)}
        raise KeyboardInterrupt

    (tmp_path / "lists").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_blocks(tmp_path / "lists", blocks(), form, raw=False)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("lists", "earlier")]


def test_out_may_be_a_dash_a_link_or_a_pipe(shop, tmp_path):
    ask = "recommend -m pop --cold"
    expected = shop(ask).stdout
    assert shop(f"{ask} --out -").stdout == expected
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    shop(f"{ask} --out", tmp_path / "link.csv")
    assert (tmp_path / "real.csv").read_text(encoding="utf-8") == expected
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    shop(f"{ask} --out", tmp_path / "pipe")
    with os.fdopen(reader, encoding="utf-8") as pipe:
        assert pipe.read() == expected


def test_head_is_no_error_and_the_locale_changes_no_id(copied):
    words = [*COMMAND, "recommend", "-m", copied, "-k", "50", "--explain", "--format", "jsonl"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        head = process.stdout.read(50_000)  # the rest is more than a pipe holds
        process.stdout.close()
        notes = process.stderr.read().decode()
    assert process.returncode == 0, notes
    assert "Müller".encode() in head
    assert "Error" not in notes
    assert "Exception" not in notes


def test_memory_does_not_grow_with_the_rows_written(tmp_path, monkeypatch):
    monkeypatch.setattr(recommender, "BLOCK_ROWS", 2000)
    size = 2000
    ids, ones = np.arange(size).astype(str).astype(object), np.ones(size, np.int32)
    train = View(np.arange(size + 1), ones, ones.astype(np.int64), ones, ids, ids[:100])
    scorer = Popularity(np.arange(1.0, 101))
    model = recommender.Recommender(
        Choice("pop", "pop", {}, [0]), True, scorer, train, DataOptions()
    )

    def peak_for(k):
        tracemalloc.start()
        try:
            blocks = model.recommend(recommender.Query(k))
            assert write_blocks(tmp_path / "lists.csv", blocks, "csv", raw=False) == size * k
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    next(model.recommend(recommender.Query()))  # loads the kernels
    assert peak_for(50) < 1.5 * peak_for(5)


@pytest.mark.parametrize("text", [*AWKWARD, "'=x", "\tx", "a\rb", "a\nb", "a-b", ""])
def test_one_awkward_id_among_plain_ones_is_still_guarded_and_quoted(text, tmp_path):
    for ids in ([text, "plain"], ["plain", text]):
        block = {"item": np.array(ids, object), "rank": np.arange(2)}
        write_blocks(tmp_path / "lists.csv", [block], "csv", raw=False)
        with (tmp_path / "lists.csv").open(encoding="utf-8", newline="") as file:
            assert column(csv.DictReader(file), "item") == [guard(each) for each in ids]
