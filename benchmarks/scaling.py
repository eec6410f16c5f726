"""Time and peak memory of `ovnni train` and `ovnni predict` from 5,000 to 50,000 image files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from timing import megabytes

# A tiny untrained trunk, so that what is measured is our handling of the data.
SETTINGS = [
    "dataset=folder",
    "dataset.size=[32,32]",
    "trunk.model=test_resnet",
    "trunk.pretrained=false",
]


def measured(*arguments: object) -> str:
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("ovnni"), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - started:.0f} s, {megabytes(usage):.0f} MB"


def main(top: Path) -> None:
    draws, written = np.random.default_rng(0), 0
    for count in (5_000, 50_000):
        for index in range(written, count):
            folder = top / "images" / f"class{index % 5}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(draws.integers(0, 256, (96, 96, 3), "u1")).save(folder / f"{index}.jpg")
        written = count
        places = (
            f"dataset.root={top}/images",
            f"paths.store={top}/store",
            f"hydra.run.dir={top}/run",
        )
        train = measured("train", *SETTINGS, *places, "method=[mcp,fast_ovnni]")
        predict = measured(
            "predict", top / "run/models/fast_ovnni", top / "images", "--out", top / "out"
        )
        print(f"{count:,} images: train {train}; predict {predict}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
