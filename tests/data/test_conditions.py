"""Conditions mean the same for a log's rows and for a table's items, and the same as in pandas."""

import operator

import numpy as np
import pandas as pd
import pytest

from toccf_cli.config.schema import RuleOptions
from toccf_cli.data.conditions import Condition, parse_conditions
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.database import session
from toccf_cli.data.read.ingest import read_log
from toccf_cli.data.read.matching import cell_values, matching_cells
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.workflows.list_rules import read_rules

OPERATORS = {"=": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge}
OPERATORS |= {"<": operator.lt, "<=": operator.le}


def kept_rows(path, conditions, **options):
    """The items of the rows that --where keeps."""
    options = DataOptions(name="log", from_=str(path), where=conditions, **options)
    with session() as (db, scratch):
        events = read_log(db, scratch, options, None).events
    return set(events.item_ids[events.items])


def listed_items(path, conditions, items):
    """The items that --only allows."""
    known = KnownIds("item", set(items))
    rules = read_rules(RuleOptions(catalog=str(path), only=conditions), known)
    items = np.array(items, object)
    return set(items[rules.quotas(items).allowed])


def random_table(rng, rows=120):
    table = pd.DataFrame(
        {
            "user": rng.integers(10, size=rows),
            "item": [f"i{n}" for n in range(rows)],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(240, size=rows), "h"),
            "price": rng.choice([-1, 0, 1, 2.5, 9, 10, 100, np.nan], rows),
            "land": rng.choice(["UK", "a>=b", "it's", "x=1", None], rows),
        }
    )
    return table.assign(added=rng.permutation(table.time))


def random_condition(rng):
    """A column, an operator, a value as it is typed, and the same value for pandas."""
    column = rng.choice(["price", "land", "time", "added"])
    sign = rng.choice(["=", "!="] if column == "land" else list(OPERATORS))
    if column == "land":
        value = rng.choice(["UK", "a>=b", "it's", "x=1"])
        return column, sign, value, value
    if column == "price":
        value = rng.choice(["0", "1", "1.0", "2.50", "9", "10"])
        return column, sign, value, float(value)
    value = f"2024-01-0{rng.integers(2, 9)}"
    return column, sign, value, pd.Timestamp(value)


@pytest.mark.parametrize("seed", range(24))
def test_rows_and_items_are_those_that_pandas_selects(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    path = tmp_path / "table.csv"
    if seed % 3:
        table.to_csv(path, index=False)
    else:
        table.to_json(path := tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    cells = table.assign(time=table.time.dt.floor("D"), added=table.added.dt.floor("D"))
    expected = set()
    while not expected:
        drawn = [random_condition(rng) for _ in range(rng.integers(1, 4))]
        masks = {}
        for n, (column, sign, _, value) in enumerate(drawn):
            key = column if sign == "=" else n
            masks[key] = masks.get(key, False) | OPERATORS[sign](cells[column], value)
        expected = set(table.item[np.all(list(masks.values()), axis=0)])
    conditions = [f"{column}{sign}{value}" for column, sign, value, _ in drawn]
    assert kept_rows(path, conditions) == expected
    assert listed_items(path, conditions, table.item) == expected


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("stock!=0", ("stock", "!=", "0")),
        (" unit price >= 2 ", ("unit price", ">=", "2")),
        ("stock==0", ("stock", "=", "0")),
        ("stock<>0", ("stock", "!=", "0")),
        ("income=<=50K", ("income", "=", "<=50K")),
        ("url!=/a?b=c", ("url", "!=", "/a?b=c")),
        ("age>65=yes", ("age>65", "=", "yes")),
        ("days>7<3", ("days>7", "<", "3")),
        ("land!='United Kingdom'", ("land", "!=", "United Kingdom", True)),
        ("note=", ("note", "=", "")),
    ],
)
def test_a_condition_is_split_at_its_operator(text, parts):
    assert Condition.parse(text, "--only") == Condition(*parts)


@pytest.mark.parametrize("text", ["stock", "=1", ">1", "size>M", "size>", "day<31/01/2024"])
def test_what_is_no_condition_is_refused(text):
    with pytest.raises(UsageError, match="--only"):
        Condition.parse(text, "--only")


@pytest.mark.parametrize(
    ("condition", "matching", "others"),
    [
        ("c=1", ["1", "1.0", "+1", "1,0", "TRUE", "1e+00"], ["01", "10", "", "one", "1E0"]),
        ("c=007", ["007"], ["7", "07", "7.0"]),
        ('c="1.10"', ["1.10"], ["1.1"]),
        ("c=9007199254740993", ["9007199254740993"], ["9007199254740992"]),
        ("c=true", ["True", "TRUE", "1"], ["false", "0", "yes"]),
        ("c!=0", ["1", "", "many"], ["0", "0.0", "-0", "False", "0,00"]),
        ("c>=07", ["7", "08", "10", "1,234.5", "1.234,5"], ["6,5", "", "NULL", "NA", "nan"]),
        ("c>1000", ["$1,250.50", "1\u00a0250,50 €", "1'250", "inf"], ["£9", "-inf"]),
        ("c!=0", ["$5"], ["$0.00"]),
        ("c>0", ["1,234"], ["-1,234"]),
        ("c=", ["", "NULL", r"\N", "[]"], ["NA", "0", "a|"]),
        ("c!=", ["NA", "0"], ["", "NULL"]),
        ("c=Tea", ["Tea", "Home | Tea", '["Tea","A"]', "['A', 'Tea']"], ["Teapot", "tea", "[]"]),
        ("c=Thé", [r'["Th\u00e9"]', "[A, Thé]"], ["Thé, vert"]),
        ("c!=Tea", ["Home", "Home|Toys", ""], ["Tea", "Tea|Home"]),
        ("c=Tea|Home", ["Tea|Home"], ["Tea"]),
        ("c>40", ["38|42", "[41]"], ["38|40", "[]"]),
        ("c<=2024-01-31", ["2024-01-31 23:59", "2024-02-01T00:30:00+01:00"], ["2024/02/01", ""]),
        ("c>2024-01-31T12:00", ["2024-01-31 12:00:01"], ["2024-01-31 12:00", "2024-01-31"]),
        ("c=') OR true --", ["') OR true --"], ["a", ""]),
    ],
)
def test_cells_compare_as_what_they_are(condition, matching, others):
    conditions = parse_conditions([condition], "--only")
    assert matching_cells(conditions, matching + others, "--only") == set(matching)


def test_a_cell_holds_each_of_its_values_once():
    values = {"a|b|a": ["a", "b"], '["a|b", 1]': ["a|b", "1"], "": [], "NULL": [], "[a": ["[a"]}
    assert cell_values(values) == values


@pytest.mark.parametrize("cell", ["many", "1,234"])
def test_an_ordering_on_text_is_refused_with_advice_that_works(cell, tmp_path):
    table = pd.DataFrame({"user": 1, "item": [*"abc"], "time": "2024-01-01", "n": [1, 5, cell]})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    for select in (kept_rows, lambda *given: listed_items(*given, table.item)):
        with pytest.raises(ToccfError, match=f"adding --(where|only) 'n!={cell}'"):
            select(path, ["n>2"])
        assert select(path, ["n>2", f"n!={cell}"]) == {"b"}


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["31/01/2024 23:30", "01/02/2024 00:30"], {}),
        ([1706743800, 1706747400], {}),
        (["2024-01-31 23:30", "2024-02-01 00:30"], {"time_zone": "Asia/Tokyo"}),
        (["2024-01-31 23:30", "2024-02-01 00:30"], {"time_zone": "-05:30"}),
    ],
)
def test_the_time_column_compares_as_it_is_read(times, options, tmp_path):
    table = pd.DataFrame({"user": 1, "item": ["a", "b"], "time": times})
    table.to_csv(path := tmp_path / "log.csv", index=False)
    assert kept_rows(path, ["time>=2024-02-01"], **options) == {"b"}


def test_a_mapping_takes_values_and_operators():
    options = RuleOptions(only={"stock": ["yes", True], "price<": 20.0, "land!=": "=", "a": "<5"})
    conditions = parse_conditions(options.only, "--only")
    assert list(map(str, conditions)) == ["stock=yes", "stock=true", "price<20", "land!==", "a=<5"]
    assert conditions[3].value == "="


@pytest.mark.parametrize(
    "dates",
    [
        ["13/01/2024", "03/02/2024", ""],
        ["1/13/2024", "2/3/2024", "n/a"],
        ["13 Jan 2024", "3 Feb 2024", "NULL"],
        ["1705104000", "1706918400", ""],
    ],
)
def test_any_column_may_write_its_dates_as_a_log_may(dates, tmp_path):
    table = pd.DataFrame({"user": 1, "item": [*"abc"], "time": "2024-05-01", "added": dates})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    for condition in (["added>=2024-02-01", "added<2024-03-01"], ["added=2024-02-03"]):
        assert kept_rows(path, condition) == listed_items(path, condition, table.item) == {"b"}


@pytest.mark.parametrize("operator", ["!=", ">"])
def test_dates_that_could_be_read_in_two_ways_are_refused(operator):
    conditions = parse_conditions([f"added{operator}2024-02-01"], "--only")
    with pytest.raises(ToccfError, match="write them as 2024-01-31"):
        matching_cells(conditions, ["01/02/2024", "03/02/2024"], "--only")
    assert matching_cells(conditions, ["2024-02-01", "2024-02-03"], "--only") == {"2024-02-03"}
