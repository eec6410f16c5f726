"""Every method's AUROC on MNIST, the fields and CamVid, as one table, best first.

DATA holds MNIST, notMNIST and CamVid, and FIELDS is as for fields.py, whose development rows are
used. Finished runs in --out are not repeated.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from fields import read_tasks, run, train_once
from ovnni.methods import METHODS
from ovnni.report.run_record import RunRecord

ALL = f"method=[{','.join(METHODS)}]"
FOR_PIXELS = f"method=[{','.join(name for name, each in METHODS.items() if each.is_for_pixels)}]"
MNIST = ["+experiment=mnist_table", "dataset.outliers=[notmnist]", "study=[]", ALL]
CAMVID = ["+experiment=camvid_fast", "dataset.limit=40", "recipe.steps=200", FOR_PIXELS]


def aurocs(folders: list[Path]) -> np.ndarray:
    """Each method's mean, or NaN if it was not run."""
    records = [RunRecord.load(folder) for folder in folders]
    by_run = [
        [
            each.value(m, "auroc", each.outlier_sets[0]) if m in each.costs else np.nan
            for m in METHODS
        ]
        for each in records
    ]
    return 100 * np.mean(by_run, 0)


def main(data: Path, fields: Path, out: Path) -> None:
    tasks = read_tasks(fields, "development", "folder")
    places = ["bootstrap=0", f"paths.data={data}", f"paths.store={out / 'store'}"]
    columns = {
        "MNIST": aurocs([train_once(out / "mnist", [*MNIST, *places])]),
        "Fields": aurocs([run(task, fields, out, [ALL, "bootstrap=0"]) for task in tasks]),
        "CamVid": aurocs([train_once(out / "camvid", [*CAMVID, *places])]),
    }
    table = np.stack(list(columns.values()), 1)
    ranks = np.nanmean(rankdata(-table, axis=0, nan_policy="omit"), 1)
    print(f"| Method | {' | '.join(columns)} | Mean rank |\n| --- |{' ---: |' * 4}")
    for row in ranks.argsort(kind="stable"):
        cells = ["" if np.isnan(value) else f"{value:.1f}" for value in [*table[row], ranks[row]]]
        print(f"| `{list(METHODS)[row]}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--out", type=Path, default=Path("outputs/ranking"))
    options = parser.parse_args()
    main(options.data.resolve(), options.fields.resolve(), options.out.resolve())
