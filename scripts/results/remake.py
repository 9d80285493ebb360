"""Run configs/best.yaml on four real logs, and rewrite the tables of docs/results.md."""

import argparse
import csv
import io
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import als

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "results.md"
SEEDS = 3
LOGS = {  # the flag that names the file: the log's title and how to read it
    "movietweetings": ("MovieTweetings", ["--rating-above", "7"]),
    "ml100k": ("MovieLens 100K", []),
    "ml-small": ("ml-latest-small", []),
    "retail": (
        "Online Retail",
        ["--rating", "Quantity", "--rating-above", "0", "--repeats", "drop"],
    ),
}
PAPER_MODELS = ("pop", "trending", "icf-jaccard", "icf-cosine", "bpr", "fism", "tsl")


@dataclass(frozen=True)
class Outcome:
    """One log under one split, in NDCG@5 on `test`."""

    ndcg: dict[tuple[str, str], dict[str, str]]  # by model and group
    against_blend: dict[str, dict[str, str]]  # by model, over all users
    retuned: dict[str, float]  # means over seeds that each had a search of their own

    def value(self, model: str) -> float:
        return float(self.ndcg[model, "all"]["value"])

    @property
    def models(self) -> list[str]:
        return [model for model, group in self.ndcg if group == "all"]


def toccf(workdir: Path, *words: object) -> str:
    command = [sys.executable, "-m", "toccf_cli", *map(str, words), "--workdir", str(workdir)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def run(workdir: Path, log: str, source: Path, split: str) -> Outcome:
    """Runs the experiment on one log under one split."""
    name = log if split == "paper" else f"{log}-{split}"
    toccf(workdir, "prepare", log, "--from", source, *LOGS[log][1], "--split", split, "--as", name)
    retuned = retuned_means(workdir) if split == "paper" else {}
    toccf(workdir, "tune", "-c", ROOT / "configs" / "best.yaml", "--seeds", SEEDS)
    lists = als.tuned_test_lists(workdir, name, refit=split != "paper")
    flags = ["--lists", f"{als.NAME}={lists}", "--baseline", "blend", "--format", "csv"]
    metrics = ndcg_rows(toccf(workdir, "evaluate", *flags))
    tests = ndcg_rows((workdir / name / "results" / "significance.csv").read_text())
    return Outcome(
        {(row["model"], row["group"]): row for row in metrics},
        {row["model"]: row for row in tests if row["group"] == "all"},
        retuned,
    )


def retuned_means(workdir: Path) -> dict[str, float]:
    """Returns each model's mean NDCG over seeds that each have a search of their own.

    A search also picks a lucky checkpoint, which `--seeds` grants only to the first seed.
    """
    means = dict.fromkeys(("trending", "tsl", "blend"), 0.0)
    models = [word for model in means for word in ("-m", model)]
    for seed in range(SEEDS):
        toccf(workdir, "tune", *models, "--seed", seed)
        for row in ndcg_rows(toccf(workdir, "evaluate", *models, "--format", "csv")):
            means[row["model"]] += float(row["value"]) / SEEDS * (row["group"] == "all")
    return means


def ndcg_rows(text: str) -> list[dict[str, str]]:
    rows = csv.DictReader(io.StringIO(text))
    return [row for row in rows if (row["metric"], row["k"]) == ("ndcg", "5")]


def table(*rows: list[str]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def ndcg_table(outcomes: dict[str, Outcome], group: str) -> str:
    """Returns a table of one group's NDCG, by model and log."""
    models = next(iter(outcomes.values())).models

    def cell(outcome: Outcome, model: str) -> str:
        value, low, high = (float(outcome.ndcg[model, group][k]) for k in ("value", "low", "high"))
        best = max(float(outcome.ndcg[other, group]["value"]) for other in models)
        mark = "**" if value == best else ""
        return f"{mark}{value:.4f}{mark} [{low:.3f}, {high:.3f}]"

    return table(
        [
            "Model",
            *(f"{t} ({int(o.ndcg['pop', group]['users']):,} users)" for t, o in outcomes.items()),
        ],
        *([f"`{model}`", *(cell(o, model) for o in outcomes.values())] for model in models),
    )


def ratio_table(outcomes: dict[str, Outcome]) -> str:
    """Returns a table of the ratios between models, with their geometric means."""

    def best_single(outcome: Outcome) -> str:
        return max((m for m in outcome.models if m not in ("blend", als.NAME)), key=outcome.value)

    rows = [["`blend` against", *outcomes, "Geometric mean"]]
    for rival in ("tsl", "trending", None, als.NAME):
        cells, ratios = [], []
        for outcome in outcomes.values():
            model = rival or best_single(outcome)
            ratios.append(outcome.value("blend") / outcome.value(model))
            p = float(outcome.against_blend[model]["p"])
            test = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            cells.append(f"{ratios[-1]:.2f} ({test}{'' if rival else f', `{model}`'})")
        label = f"`{rival}`" if rival else "the best single model"
        rows.append([label, *cells, f"**{geometric_mean(ratios):.2f}**"])
    return table(*rows)


def retuned_table(outcomes: dict[str, Outcome]) -> str:
    """Returns a table of the means over seeds that each had a search of their own."""
    means = [outcome.retuned for outcome in outcomes.values()]
    rows = [["", *outcomes, "Geometric mean"]]
    rows += [
        [f"`{model}`", *(f"{of_log[model]:.4f}" for of_log in means), ""] for model in means[0]
    ]
    for rival in ("tsl", "trending"):
        ratios = [of_log["blend"] / of_log[rival] for of_log in means]
        cells = [f"{ratio:.2f}" for ratio in ratios]
        rows.append([f"`blend` / `{rival}`", *cells, f"**{geometric_mean(ratios):.2f}**"])
    return table(*rows)


def paper_tables(workdir: Path) -> str:
    models = [word for model in PAPER_MODELS for word in ("-m", model)]
    sections = []
    for log, (title, _) in LOGS.items():
        text = toccf(workdir, "evaluate", "-d", log, *models, "--format", "markdown")
        sections += [f"### {title}", "\n".join(re.findall(r"^\|.*", text, re.MULTILINE))]
    return "\n\n".join(sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for log, (title, _) in LOGS.items():
        parser.add_argument(f"--{log}", dest=log, required=True, metavar="FILE", help=title)
    parser.add_argument("--workdir", type=Path, default=Path("toccf-work"))
    given = vars(parser.parse_args())
    workdir, blocks = given["workdir"], {}
    for split in ("paper", "chronological"):
        outcomes = {title: run(workdir, log, given[log], split) for log, (title, _) in LOGS.items()}
        blocks[f"{split} ratios"] = ratio_table(outcomes)
        blocks |= {f"{split} {group}": ndcg_table(outcomes, group) for group in ("all", "warm")}
        if split == "paper":
            blocks["retuned"] = retuned_table(outcomes)
    blocks["table 2"] = paper_tables(workdir)
    rewrite(blocks)


def rewrite(blocks: dict[str, str]) -> None:
    """Puts each block into the page, from `<!-- its name -->` to the next `<!-- end -->`."""
    page = PAGE.read_text(encoding="utf-8")
    for name, block in blocks.items():
        before, start, rest = page.partition(f"<!-- {name} -->")
        page = f"{before}{start}\n\n{block}\n\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(page, encoding="utf-8")
    print(f"Rewrote the tables of {PAGE}.")


if __name__ == "__main__":
    main()
