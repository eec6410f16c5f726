"""Writes <version>.tar.xz: what the installed ovnni stores, made from generated data.

Run it once for each release, with that release installed: PYTHONPATH=tests python write.py
All of it computes in float32, since an adapted trunk's key names its precision.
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

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import fake_data
import ovnni
from ovnni.cli.known_settings import CONF
from ovnni.methods import METHODS

WITHOUT_BF16 = "import torch; torch.cpu.get_capabilities = dict"
COMMAND = [sys.executable, "-c", f"{WITHOUT_BF16}; from ovnni.cli.main import main; main()"]
BRIEF = ["trainer.accelerator=cpu", "ensemble_size=2", "bootstrap=5"]
SMALL = [*BRIEF, "architecture.hidden=[6]", "recipe.epochs=3", "keep=0.7"]
TRUNK = ["trunk.model=test_vit", "trunk.pretrained=false"]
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
        *("trunk=dinov2", *TRUNK, "dataset.size=[32,48]"),
        "temperature_scaling=[mcp]",
        f"method=[{','.join(name for name in METHODS if name != 'ocsvm')}]",
    ],
    "adapted": [
        *SMALL,
        *("dataset=folder", "dataset.root=tints", "dataset.held_out=[yellow]", *TRUNK),
        *("dataset.size=[16,16]", "trunk.adapt.steps=10", "save_pictures=true"),
        "method=[mcp,fast_ovnni,kernel_ovnni]",
    ],
    "segmenter": [*SMALL, *STREETS, *TRUNK, "dataset.size=[32,48]"],
    "own_network": [
        *BRIEF,
        *STREETS,
        *("trunk=none", "architecture=custom", "architecture.name=tiny_networks:segmenter"),
        *("recipe.epochs=2", "dataset.size=[16,24]", "method=[ovnni,mahalanobis,fast_ovnni]"),
    ],
}
INTERRUPTED = [*BRIEF, "architecture.hidden=[5]", "recipe.epochs=40", "method=[mcp]"]


def command(*arguments):
    subprocess.run([*COMMAND, *arguments], check=True)


def train(*overrides):
    command("train", *overrides)


def write_runs():
    for split, count in {"train": 10, "val": 4, "test": 3}.items():
        for tint in fake_data.TINTS:
            fake_data.write_images(Path("pets", split, tint), tint, count, split)
    for split, count in {"train": 70, "test": 8}.items():
        fake_data.write_tints(Path("tints", split), dict.fromkeys(fake_data.TINTS, count), split)
    fake_data.mask_folders(Path("streets"), [("train", 4), ("val", 2), ("test", 2)])
    for name, overrides in RUNS.items():
        train(*overrides, f"hydra.run.dir=runs/{name}")
        if name != "digits":  # One run's pictures are enough.
            shutil.rmtree(f"runs/{name}/figures")
            Path(f"runs/{name}/report.html").unlink()
    command("evaluate", "runs/adapted", "tints", "--out", "runs/evaluation")
    command("calibrate", "runs/adapted", "--keep", "0.9", "--out", "runs/stricter/models/new")
    process = subprocess.Popen([*COMMAND, "train", *INTERRUPTED, "hydra.run.dir=unfinished"])
    while not list(Path("store/resume").glob("*.safetensors")):
        time.sleep(0.001)
    process.kill()
    process.wait()
    Path("commands.json").write_text(json.dumps({**RUNS, "interrupted": INTERRUPTED}))


def write_python_run():
    """A trunk on Datasets with a validation split, whose features 0.2.0 cached wrongly."""
    ovnni.compare(
        fake_data.tinted_datasets(),
        ["knn"],
        out="scratch/python",
        trunk=ovnni.Architecture("encoder", {"model": "test_vit", "pretrained": False}),
        hardware=ovnni.Hardware("cpu"),
        store="python_store",
    )


def write_checkpoints():
    """Of the public LightningModules, with what each answered."""
    inputs, labels = torch.rand(12, 1, 2, 2), torch.arange(12) % 3

    def networks(count, outputs, activation="relu"):
        return [ovnni.Mlp((1, 2, 2), outputs, [4], activation) for _ in range(count)]

    modules = {
        "all_vs_all": ovnni.AllVsAllClassifier(networks(1, 3)[0]),
        "ensemble": ovnni.EnsembleClassifier(networks(2, 3)),
        "one_vs_all": ovnni.OneVsAllClassifier(networks(3, 1), torch.ones(3) / 3),
        "sine_ensemble": ovnni.SineEnsembleClassifier(networks(2, 3, "sine")),
        "separate": ovnni.AllVsAllClassifier(
            torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 3))
        ),
    }
    outputs = {"inputs": inputs}
    for name, module in modules.items():
        trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
        trainer.fit(module, DataLoader(TensorDataset(inputs, labels), 4))
        trainer.save_checkpoint(f"checkpoints/{name}.ckpt")
        outputs[name] = module.eval()(inputs).detach()
    np.savez("checkpoints/outputs.npz", **outputs)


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
    if archive.exists():
        sys.exit(f"{archive.name} is released. Raise the version in pyproject.toml.")
    torch.cpu.get_capabilities = dict
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_runs()
        write_python_run()
        write_checkpoints()
        write_predictions()
        write_experiment_keys()
        with tarfile.open(archive, "w:xz", preset=9) as file:
            file.add(".")
