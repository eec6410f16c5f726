"""What `fast_ovnni` costs beside one network (`mcp`) on the same trunk, the trunk counted on both
sides. Arguments are overrides of +experiment=camvid_fast; with dataset.limit=N the trunk's time is
scaled up from N images, so that the ratio is the whole data set's."""

import sys
import tempfile
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir

from ovnni.cli.settings import read_experiment
from ovnni.cli.train import CONF, resolve
from ovnni.experiment import make_setup
from ovnni.predictors.predictor import Predictor
from ovnni.process import prepare_process
from ovnni.training.fit import fit
from ovnni.training.hardware import Hardware
from ovnni.training.plan import Job
from ovnni.training.reader import Reader
from ovnni.training.store import Store
from timing import machine, seconds

TRAINING_FRAMES = 367


def main(folder: Path) -> None:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["+experiment=camvid_fast", *sys.argv[1:]])
    experiment, hardware = read_experiment(resolve(config, "", [])), Hardware()
    setup = make_setup(experiment, hardware)
    benchmark, head = setup.benchmark, setup.all_vs_all()
    reader = Reader(benchmark, Store(folder), hardware.device())
    fit(Job((setup.trunk,)), reader)

    splits = benchmark.train, benchmark.validation
    trunk = seconds(lambda: [reader.features(setup.trunk, split) for split in splits])
    trunk *= TRAINING_FRAMES / len(benchmark.train)
    shared = trunk + seconds(lambda: fit(Job((head,)), reader))
    images, costs = benchmark.test.read_images(torch.arange(2)).to(reader.device), {}
    for name in ("mcp", "fast_ovnni"):
        rules, method = [], experiment.methods[name]
        with torch.no_grad():
            fitting = seconds(
                lambda: rules.append(method.rule([reader.network(head)], setup, reader))
            )
            predictor = Predictor(
                rules[0],
                benchmark.preprocessing,
                benchmark.classes,
                method=name,
                is_segmentation=True,
            )
            costs[name] = (
                shared + fitting * TRAINING_FRAMES / len(benchmark.train),
                seconds(lambda: predictor(images), 4) / 2,
            )
        print(f"{name}: training {costs[name][0]:.0f} s, inference {costs[name][1]:.3f} s an image")
    training, inference = (
        ours / one for ours, one in zip(costs["fast_ovnni"], costs["mcp"], strict=True)
    )
    print(f"ratios: training {training:.2f}, inference {inference:.2f}; {machine()}")


if __name__ == "__main__":
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
