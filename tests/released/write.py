"""Writes <version>.tar.xz: what the installed ovnni stores, made from generated data.

Run it once for each release, with that release installed: PYTHONPATH=tests python write.py
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

import fake_data
import ovnni
from ovnni.cli.train import CONF
from ovnni.methods import METHODS

COMMAND = [sys.executable, "-c", "from ovnni.cli.main import main; main()", "train"]
BRIEF = ["trainer.accelerator=cpu", "ensemble_size=2", "bootstrap=5"]
SMALL = [*BRIEF, "architecture.hidden=[6]", "recipe.epochs=3", "keep=0.7"]
STREETS = ["dataset=masks", "dataset.root=streets", "dataset.held_out=[blue]"]
RUNS = {
    "digits": [*SMALL, "method=[mcp,ovnni,sine_ensemble]"],
    "images": [
        *SMALL,
        *("dataset=folder", "dataset.root=pets", "dataset.held_out=[yellow]", "dataset.size=[4,4]"),
        *("trunk=none", "architecture.batch_norm=true", "temperature_scaling=[mcp,ovnni]"),
        f"method=[{','.join(METHODS)}]",
    ],
    "pixels": [
        *SMALL,
        *STREETS,
        *("trunk=dinov2", "trunk.model=test_vit", "trunk.pretrained=false", "dataset.size=[32,48]"),
        "temperature_scaling=[mcp]",
        f"method=[{','.join(name for name in METHODS if name != 'ocsvm')}]",
    ],
    "own_network": [
        *BRIEF,
        *STREETS,
        *("trunk=none", "architecture=custom", "architecture.name=tiny_networks:segmenter"),
        *("recipe.epochs=2", "dataset.size=[16,24]", "method=[ovnni,mahalanobis,fast_ovnni]"),
    ],
}
INTERRUPTED = [*BRIEF, "architecture.hidden=[5]", "recipe.epochs=40", "method=[mcp]"]


def train(*overrides):
    subprocess.run([*COMMAND, *overrides], check=True)


def write_runs():
    for split, count in {"train": 10, "val": 4, "test": 3}.items():
        for tint in fake_data.TINTS:
            fake_data.write_images(Path("pets", split, tint), tint, count, split)
    fake_data.mask_folders(Path("streets"), [("train", 4), ("val", 2), ("test", 2)])
    for name, overrides in RUNS.items():
        train(*overrides, f"hydra.run.dir=runs/{name}")
        if name != "digits":  # One run's pictures are enough.
            shutil.rmtree(f"runs/{name}/figures")
            Path(f"runs/{name}/report.html").unlink()
    process = subprocess.Popen([*COMMAND, *INTERRUPTED, "hydra.run.dir=unfinished"])
    while not list(Path("store/resume").glob("*.safetensors")):
        time.sleep(0.001)
    process.kill()
    process.wait()
    Path("commands.json").write_text(json.dumps({**RUNS, "interrupted": INTERRUPTED}))


def write_predictions():
    scenes = [fake_data.scene(index, [0, 1, 2], (9, 14))[0] for index in range(3)]
    images = torch.from_numpy(np.stack(scenes)).permute(0, 3, 1, 2)
    arrays = {"images": images}
    for folder in Path("runs").glob("*/models/*"):
        model = ovnni.load(folder, allow_imports=True)
        prediction = model(images[:, : model.preprocessing.channels])
        arrays |= {f"{folder}/{name}": value for name, value in prediction._asdict().items()}
    np.savez("predictions.npz", **arrays)


def write_experiment_keys():
    """Large networks are too heavy to keep, so of the experiments only the keys are."""
    data, keys = Path("scratch/data"), {}
    for name in ("camvid", "streethazards", "bdd", "cifar10", "mnist"):
        getattr(fake_data, name)(data)
    for config in sorted(CONF.glob("experiment/*.yaml")):
        places = [f"paths.data={data}", "paths.store=scratch/store", "hydra.run.dir=scratch/run"]
        train(f"+experiment={config.stem}", "+budget=smoke", *BRIEF, *places)
        members = json.loads(Path("scratch/run/run.json").read_text())["members"]
        keys[config.stem] = sorted(member["key"] for member in members)
    shutil.rmtree("scratch")
    Path("experiment_keys.json").write_text(json.dumps(keys))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{version('ovnni')}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_runs()
        write_predictions()
        write_experiment_keys()
        with tarfile.open(archive, "w:xz", preset=9) as file:
            file.add(".")
