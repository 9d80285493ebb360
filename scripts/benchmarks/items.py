"""The table of items: what it costs `ranker`, and `content` beside LightFM on unseen items.

python scripts/benchmarks/items.py ranker [--users 15000]
python scripts/benchmarks/items.py unseen --reviews reviews.csv.gz --items items.csv.gz
"""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from catalogue import CATEGORY, USERS, shop_events
from scipy.sparse import csr_array, save_npz
from timing import peer_python, run_command
from workloads import write_lines

import toccf_cli as toccf
from toccf_cli.data.conditions import Condition
from toccf_cli.data.interactions import DAY
from toccf_cli.data.options import parse_moment
from toccf_cli.data.periods import Period
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import METRICS, UNSEEN, TopK
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.models.content import content_scorer
from toccf_cli.models.item_vectors import item_vectors
from toccf_cli.store.opening import open_folder

K = 10
CUTS = ("2013-07-01", "2013-09-01", "2013-11-01", "2014-01-01", "2014-03-01", "2014-05-01")
PERIOD = 14 * DAY


def write_products(path: Path, items: int) -> None:
    """A title has two words of its category's own, and six from a Zipf-like vocabulary."""
    rng, weights = np.random.default_rng(0), 1 / (np.arange(items // 5) + 3)
    columns = {"i": np.arange(items), "c": np.arange(items) // CATEGORY}
    columns |= {
        f"w{n}": rng.choice(len(weights), items, p=weights / weights.sum()) for n in range(6)
    }
    columns |= {f"t{n}": 10 * columns["c"] + rng.integers(10, size=items) for n in range(2)}
    words = ", ".join(f"'{name[0]}' || {name}" for name in columns if name[0] in "wt")
    write_lines(path, columns, f"concat_ws('::', i, concat_ws(' ', {words}))")


def ranker(folder: Path, users: int) -> None:
    """Times a first final fit and everyone's lists, each in a process of its own."""
    log, products = folder / "log.dat", folder / "products.dat"
    write_lines(log, shop_events(users), "concat_ws('::', u, i, seconds)")
    write_products(products, 2 * users)
    reading = ("--from", log, "--user", 1, "--item", 2, "--time", 3, "--repeats", "drop")
    steps = {
        "train": ("train", "-m", "ranker", "--final"),
        "recommend": ("recommend", "--out", folder / "lists.parquet"),
    }
    run_command("prepare", "demo", "--events", 5000, "--workdir", folder)
    for words in steps.values():  # compiles the kernels
        run_command(*words, "--workdir", folder)
    print(f"| {2 * users:,} items (synthetic) | Table | Time | CPU time | Peak memory |")
    print("|---|---|---|---|---|")
    for name, table in (("without", ()), ("with", ("--catalog", products))):
        run_command("prepare", name, *reading, *table, "--workdir", folder)
        for step, words in steps.items():
            started, used = time.perf_counter(), children_cpu()
            peak = run_command(*words, "--workdir", folder)
            seconds = f"{time.perf_counter() - started:.1f} s | {children_cpu() - used:.1f} s"
            print(f"| `{step}` | {name} | {seconds} | {peak / 1e9:.2f} GB |", flush=True)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def by_content(task: Task) -> tuple[np.ndarray, float]:
    started, rules = time.process_time(), ListRules(only=[Condition("unseen", "=", "yes")])
    lists = rank_task(content_scorer(task.train), task, K, rules=rules)
    return lists, time.process_time() - started


def by_lightfm(task: Task, python: Path, scratch: Path, epochs: int) -> tuple[np.ndarray, float]:
    """Gives LightFM the same vectors, and no feature for an item's own ID."""
    view = task.train
    pairs = np.ones(len(view.items), np.float32), view.items, view.indptr
    save_npz(scratch / "pairs.npz", csr_array(pairs))
    save_npz(scratch / "features.npz", item_vectors(view, len(view.candidate_ids)).as_matrix())
    np.save(scratch / "users.npy", task.train_rows)
    script = Path(__file__).with_name("lightfm_unseen.py")
    words = [python, script, scratch, str(K), str(epochs)]
    done = subprocess.run(words, check=True, capture_output=True, text=True)
    return np.load(scratch / "lists.npy"), float(done.stdout)


def unseen(folder: Path, python: Path, given: argparse.Namespace) -> None:
    """Ranks the unseen items alone, for the known users who chose one in the next 14 days."""
    toccf.prepare("log", given.reviews, catalog=given.items, repeats="drop", workdir=folder)
    timeline, tasks = open_folder("log", folder / "log").timeline(), []
    for cut in (parse_moment(text, "--cuts") for text in given.cuts):
        task = timeline.period_task(Period(cut, cut + PERIOD), timeline.before(cut))
        tasks.append(task.only(np.flatnonzero(UNSEEN.has_target(task) & (task.train_rows >= 0))))
    by_content(tasks[0])  # compiles the kernels
    counts = np.array([len(task.train.candidate_ids) - task.train.n_seen for task in tasks])
    users = [task.truth.n_users for task in tasks]
    print(f"{sum(users):,} lists, among {counts.mean():.0f} unseen items on average\n")
    print(f"| Model | Unseen recall@{K} | CPU time of the fits and lists |\n|---|---|---|")
    print(f"| chance | {np.average(K / counts, weights=users):.3f} | |")
    models = {
        "`content`": by_content,
        "LightFM": lambda task: by_lightfm(task, python, folder, given.epochs),
    }
    for name, model in models.items():
        recalls, seconds = [], 0.0
        for task in tasks:
            lists, taken = model(task)
            recalls.append(METRICS["unseen-recall"].compute(TopK(lists, task, [K]))[0])
            seconds += taken
        print(f"| {name} | {np.concatenate(recalls).mean():.3f} | {seconds:.1f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["ranker", "unseen"])
    parser.add_argument("--users", type=int, default=USERS, help="with twice as many items")
    parser.add_argument("--reviews", type=Path, metavar="FILE", help="Amazon Beauty's log")
    parser.add_argument("--items", type=Path, metavar="FILE", help="its table of items")
    parser.add_argument("--cuts", nargs="+", default=CUTS, metavar="DATE")
    parser.add_argument("--epochs", type=int, default=20, help="LightFM's")
    parser.add_argument("--folder", type=Path, default=Path("toccf-work", ".benchmark"))
    given = parser.parse_args()
    if given.part == "unseen" and not (given.reviews and given.items):
        parser.error("unseen needs --reviews and --items")
    given.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        if given.part == "ranker":
            ranker(Path(scratch), given.users)
        else:
            unseen(Path(scratch), peer_python(given.folder, "rectools-lightfm"), given)


if __name__ == "__main__":
    main()
