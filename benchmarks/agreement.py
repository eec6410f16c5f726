"""`ovnni predict` as it runs by default against `--float32`, on the test images of each run that
fields.py left in RUNS. float32 is also what a processor without bf16 computes."""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from commands import OVNNI
from ovnni.report.run_record import RunRecord


def predicted(run: Path, images: Path, out: Path, *flags: str) -> dict[str, np.ndarray]:
    command = [*OVNNI, "predict", run, images, "--out", out, *flags]
    subprocess.run(command, check=True, capture_output=True)
    with (out / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {column: np.array([row[column] for row in rows]) for column in rows[0]}


def main(fields: Path, runs: list[Path], scratch: Path) -> None:
    print(f"{'':20}  images  labels   flags   AUROC  float32    kept  float32")
    for run in runs:
        record = RunRecord.load(run)
        test = fields / record.dataset / "test"
        both = fast, exact = [
            predicted(run, test, scratch, *flags) for flags in ([], ["--float32"])
        ]
        is_known = np.isin([Path(file).parent.name for file in fast["file"]], record.classes)
        values = [
            *((fast[column] == exact[column]).mean() for column in ("label", "unknown")),
            *(roc_auc_score(is_known, each["certainty"].astype(float)) for each in both),
            *((each["unknown"][is_known] == "False").mean() for each in both),
        ]
        cells = "".join(f"{100 * value:8.2f}" for value in values)
        print(f"{run.name:20}{len(is_known):8}{cells}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.fields, options.runs, Path(temporary))
