"""Python gives the command's tables, and takes other tools' lists as data frames."""

from pathlib import Path

import pandas as pd
import pytest
from commands import SMALL_DEMO

import toccf_cli


@pytest.mark.parametrize("form", ["markdown", "latex"])
def test_a_table_is_the_commands(toccf, form):
    toccf(SMALL_DEMO)
    flags = f"--format {form} --metric hr,ndcg -k 10 --names pop=A_&_B --caption 100% --label tab:a"
    expected = toccf(f"evaluate -m pop -m trending --layout wide {flags}").stdout
    wording = {"names": {"pop": "A_&_B"}, "caption": "100%", "label": "tab:a", "layout": "wide"}
    found = toccf_cli.table(
        ["pop", "trending"], format=form, metrics=["hr", "ndcg"], k=10, **wording
    )
    assert found + "\n" == expected
    assert "HR@10" in found


def test_lists_in_a_frame_score_as_those_in_a_file(toccf):
    toccf(SMALL_DEMO)
    toccf("evaluate -m pop --save-lists")
    file = toccf.workdir / "demo/results/lists/pop.csv"
    frame = pd.read_csv(file).sample(frac=1, random_state=0)
    values = {}
    for row in toccf_cli.evaluate("pop", lists={"file": file, "frame": frame}):
        values.setdefault(row["model"], []).append(row["value"])
    assert values["frame"] == values["file"] == values["pop"]
    with pytest.raises(toccf_cli.UsageError, match="NAME"):
        toccf_cli.evaluate("pop", lists=frame)
    with pytest.raises(toccf_cli.ToccfError, match="no user and item columns"):
        toccf_cli.evaluate("pop", lists={"bad": frame.drop(columns="item")})


def test_arguments_override_the_configs_rules_and_encoding(toccf):
    toccf(SMALL_DEMO)
    plain = toccf_cli.evaluate("pop", save_lists=True)
    lists = pd.read_csv(toccf.workdir / "demo/results/lists/pop.csv").assign(note="café")
    lists.to_csv("latin.csv", index=False, encoding="latin-1")
    assert toccf_cli.evaluate("pop", lists={"other": "latin.csv"}, encoding="latin-1")

    items = lists.item.unique()
    pd.DataFrame({"item": items, "aisle": "tea"}).to_csv("items.csv", index=False)
    Path("c.yaml").write_text("rules: {catalog: items.csv, cap: [aisle=1]}")
    assert toccf_cli.evaluate("pop", config="c.yaml") != plain
    assert toccf_cli.evaluate("pop", config="c.yaml", cap=[])[: len(plain)] == plain
