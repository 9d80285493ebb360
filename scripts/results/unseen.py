"""Backtest `ranker` and its rivals on five real logs, and rewrite the head of docs/results.md."""

import argparse
import csv
import io
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from remake import LOGS, ndcg_rows, rewrite, table, toccf

RIVALS = Path(__file__).with_name("rivals.yaml")
FIVE_LOGS = {**LOGS, "beauty": ("Beauty", [])}
COMPOSITES = ("ranker", "blend")
BACKTEST = ("--horizon", "2%", "--folds", 10, "--baseline", "ranker")


@dataclass(frozen=True)
class Pooled:
    """NDCG@5 over all pairs of user and period, by model."""

    ndcg: dict[str, dict[str, str]]
    against_ranker: dict[str, dict[str, str]]

    def value(self, model: str) -> float:
        return float(self.ndcg[model]["value"])

    def best_single(self) -> str:
        return max((model for model in self.ndcg if model not in COMPOSITES), key=self.value)

    def ratio(self, rival: str) -> float:
        return self.value("ranker") / self.value(rival)

    def ratio_with_test(self, rival: str) -> str:
        p = float(self.against_ranker[rival]["p"])
        return f"{self.ratio(rival):.2f} ({'p < 0.001' if p < 0.001 else f'p = {p:.3f}'})"

    def interval(self, model: str) -> str:
        value, low, high = (float(self.ndcg[model][key]) for key in ("value", "low", "high"))
        mark = "**" if model == max(self.ndcg, key=self.value) else ""
        return f"{mark}{value:.4f}{mark} [{low:.3f}, {high:.3f}]"


def backtest(workdir: Path, name: str, reading: list[object], *models: object) -> Pooled:
    """Prepares and backtests a log, and returns the pooled rows of all users."""
    toccf(workdir, "prepare", *reading, "--horizon", "2%", "--as", name)
    toccf(workdir, "backtest", "-d", name, *models, *BACKTEST)
    summary, tests = (
        ndcg_rows((workdir / name / "results" / f"backtest-{file}.csv").read_text())
        for file in ("summary", "significance")
    )
    return Pooled(
        *({r["model"]: r for r in rows if r["group"] == "all"} for rows in (summary, tests))
    )


def ratio_table(logs: dict[str, Pooled]) -> str:
    """Returns a table of the ratios to each rival, with their geometric means."""
    rows = [["`ranker` against", *logs, "Geometric mean"]]
    for rival in ("trending", "blend", "tsl", None):
        pairs = [(log, rival or log.best_single()) for log in logs.values()]
        cells = [log.ratio_with_test(m) + ("" if rival else f" `{m}`") for log, m in pairs]
        mean = geometric_mean(log.ratio(model) for log, model in pairs)
        rows.append([f"`{rival}`" if rival else "the best single model", *cells, f"**{mean:.2f}**"])
    return table(*rows)


def ndcg_table(logs: dict[str, Pooled]) -> str:
    sizes = (f"{title} ({int(log.ndcg['ranker']['users']):,} lists)" for title, log in logs.items())
    models = next(iter(logs.values())).ndcg
    rows = ([f"`{m}`", *(log.interval(m) for log in logs.values())] for m in models)
    return table(["Model", *sizes], *rows)


def repeats_table(log: Pooled) -> str:
    """Returns a table of the results on the log whose repeats are kept."""
    return table(
        ["Model", "NDCG@5", "`ranker` against it"],
        *(
            [f"`{m}`", log.interval(m), "" if m == "ranker" else log.ratio_with_test(m)]
            for m in log.ndcg
        ),
    )


def published_table(workdir: Path, source: Path) -> str:
    """Returns the ranker's figures on Amazon Beauty beside published ones."""
    protocol = ("--split", "last-out", "--ties", "file", "--valid-as", "history")
    toccf(workdir, "prepare", "beauty", "--from", source, *protocol, "--as", "beauty-last-out")
    toccf(workdir, "train", "-m", "ranker")
    text = toccf(workdir, "evaluate", "-m", "ranker", "-k", 10, "--format", "csv")
    rows = csv.DictReader(io.StringIO(text))
    by_metric = {
        r["metric"]: r for r in rows if (r["model"], r["group"], r["k"]) == ("ranker", "all", "10")
    }
    cells = [
        "{:.4f} [{:.4f}, {:.4f}]".format(
            *(float(by_metric[metric][key]) for key in ("value", "low", "high"))
        )
        for metric in ("ndcg", "1-call")
    ]
    return table(
        ["Model", "NDCG@10", "Hit rate at 10"],
        ["`ranker`", *cells],
        ["BSARec (Shin et al., AAAI 2024), as published", "0.0611", "0.1008"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for log, (title, _) in FIVE_LOGS.items():
        parser.add_argument(f"--{log}", dest=log, required=True, metavar="FILE", help=title)
    parser.add_argument("--workdir", type=Path, default=Path("toccf-work"))
    given = vars(parser.parse_args())
    workdir = given["workdir"]
    reading = {log: [log, "--from", given[log], *more] for log, (_, more) in FIVE_LOGS.items()}
    logs = {
        title: backtest(workdir, log, reading[log], "-c", RIVALS)
        for log, (title, _) in FIVE_LOGS.items()
    }
    models = ("-m", "trending", "-m", "buy-again", "-m", "ranker")
    repeats = backtest(workdir, "repeats", [*reading["retail"], "--repeats", "keep"], *models)
    rewrite(
        {
            "unseen ratios": ratio_table(logs),
            "unseen all": ndcg_table(logs),
            "unseen repeats": repeats_table(repeats),
            "next item": published_table(workdir, given["beauty"]),
        }
    )


if __name__ == "__main__":
    main()
