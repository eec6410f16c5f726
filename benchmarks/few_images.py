"""The default model from 12 images a class, on each field in FIELDS that tasks.csv lists as
`folder`: what it keeps of that field's test images, and accepts of the other fields'."""

import argparse
import csv
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fields import line
from ovnni.report.run_record import RunRecord

OTHERS = 40
"""Images of each other field."""


def copy(paths: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for path in paths:
        shutil.copy(path, folder / f"{path.parent.name}-{path.name}")


def main(fields: Path, count: int, scratch: Path) -> None:
    with (fields / "tasks.csv").open() as file:
        names = sorted({row["set"] for row in csv.DictReader(file) if row["dataset"] == "folder"})
    draws, rows = random.Random(0), []
    print(f"{'':34}  accuracy      kept  accepted       ece")
    for name in names:
        root, others = scratch / name, scratch / f"{name}-others"
        for folder in sorted((fields / name / "train").iterdir()):
            copy(draws.sample(sorted(folder.iterdir()), count), root / "train" / folder.name)
        (root / "test").symlink_to(fields / name / "test")
        for other in sorted(set(names) - {name}):
            copy(draws.sample(sorted((fields / other).glob("test/*/*")), OTHERS), others / other)
        command = [sys.executable, "-m", "src.train", "dataset=folder", f"dataset.root={root}"]
        command += [f"dataset.outliers={others}", f"paths.store={scratch / 'store'}"]
        command += ["method=[kernel_ovnni]", "--out", str(scratch / "run")]
        subprocess.run(
            command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.DEVNULL
        )
        record = RunRecord.load(scratch / "run")
        keys = [("accuracy",), ("known_kept",), ("outliers_accepted", others.name), ("ece",)]
        rows.append([record.value(record.recommended, *key) for key in keys])
        line(name, rows[-1])
    line("mean", np.mean(rows, 0).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--images", type=int, default=12, help="of each class")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.fields.resolve(), options.images, Path(folder))
