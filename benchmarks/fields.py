"""The default model on real fields, beside pytorch-ood's detectors and a logistic regression.

FIELDS holds a folder for each field, with train/ and test/, and tasks.csv with the columns set,
dataset (folder or masks), use and held_out (names with spaces between). Each task is one
`ovnni train` with the defaults. Finished runs in --out are not repeated. The peers, which need
`pip install pytorch-ood`, get the same pretrained trunk, frozen, and a linear head.
"""

import argparse
import csv
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from ovnni.report.run_record import RunRecord

COLUMNS = ("accuracy", "auroc", "aupr", "known_kept", "outliers_accepted", "ece", "miou")
OF_OUTLIERS = ("auroc", "aupr", "outliers_accepted")


def read_tasks(fields: Path, use: str, dataset: str) -> list[dict[str, str]]:
    with (fields / "tasks.csv").open() as file:
        return [
            row for row in csv.DictReader(file) if (row["use"], row["dataset"]) == (use, dataset)
        ]


def train_once(folder: Path, overrides: list[str]) -> Path:
    if not (folder / "run.json").exists():
        command = [sys.executable, "-m", "src.train", *overrides, "--out", str(folder)]
        started = time.monotonic()
        subprocess.run(
            command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.DEVNULL
        )
        (folder / "seconds.txt").write_text(f"{time.monotonic() - started:.0f}")
    return folder


def run(task: dict[str, str], fields: Path, out: Path, overrides: list[str]) -> Path:
    held_out = task["held_out"].split()
    settings = [
        f"dataset={task['dataset']}",
        f"dataset.root={fields / task['set']}",
        f"dataset.held_out=[{','.join(held_out)}]",
        f"dataset.development={task['use'] == 'development'}",
        f"paths.store={out / 'store'}",
    ]
    return train_once(out / f"{task['set']}-{held_out[0]}", [*settings, *overrides])


def figures(record: RunRecord, method: str) -> list[float]:
    return [record.value(method, m, "held_out" if m in OF_OUTLIERS else "") for m in COLUMNS]


def line(title: str, values: list[float], ending: str = "") -> None:
    cells = "".join(f"{100 * value:10.1f}" for value in values)
    print(f"{title:34}{cells}  {ending}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--use", default="report", choices=["report", "development"])
    parser.add_argument("--dataset", default="folder", choices=["folder", "masks"])
    parser.add_argument("--out", type=Path, default=Path("outputs/fields"))
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_intermixed_args()
    fields, out = options.fields.resolve(), options.out.resolve() / options.use
    tasks = read_tasks(fields, options.use, options.dataset)

    print(" " * 34 + "".join(f"{name[-9:]:>10}" for name in COLUMNS))
    by_method = defaultdict(list)
    for task in tasks:
        folder = run(task, fields, out, options.overrides)
        record = RunRecord.load(folder)
        seconds = (folder / "seconds.txt").read_text()
        line(folder.name, figures(record, record.recommended), f"{record.recommended}, {seconds} s")
        for method in record.costs:
            by_method[method].append(figures(record, method))
    if options.dataset == "folder" and options.use == "report" and not options.no_peers:
        from peers import peer_figures

        for task in tasks:
            for name, values in peer_figures(
                fields / task["set"], task["held_out"].split()
            ).items():
                by_method[name].append(values)
    print(f"\nMeans over {len(tasks)} tasks, in %")
    for method, values in by_method.items():
        line(method, np.mean(values, 0).tolist())


if __name__ == "__main__":
    main()
