"""What `fast_ovnni` costs beside one network (`mcp`) on the same trunk, the trunk counted on both
sides. Arguments are overrides of +experiment=camvid_fast, such as dataset.limit=60."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir

from ovnni.cli.settings import read_experiment
from ovnni.cli.train import CONF, resolve
from ovnni.experiment import make_setup
from ovnni.methods import Method, Setup
from ovnni.predictors.predictor import Predictor
from ovnni.process import prepare_process
from ovnni.training.fit import fit
from ovnni.training.hardware import Hardware
from ovnni.training.plan import Job
from ovnni.training.reader import Reader
from ovnni.training.store import Store
from timing import machine, seconds


@torch.no_grad()
def own_costs(method: Method, setup: Setup, reader: Reader) -> tuple[float, float]:
    """Seconds to fit the rule on the trained head, and to predict one image."""
    benchmark, networks, started = (
        setup.benchmark,
        [reader.network(setup.all_vs_all())],
        time.perf_counter(),
    )
    rule = method.rule(networks, setup, reader)
    fitting = time.perf_counter() - started
    predictor = Predictor(
        rule, benchmark.preprocessing, benchmark.classes, method="", is_segmentation=True
    )
    image = benchmark.test.read_images(torch.arange(1)).to(reader.device)
    return fitting, seconds(lambda: predictor(image), 6)


def main(folder: Path) -> None:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["+experiment=camvid_fast", *sys.argv[1:]])
    experiment, hardware = read_experiment(resolve(config, "", [])), Hardware()
    setup = make_setup(experiment, hardware)
    reader = Reader(setup.benchmark, Store(folder), hardware.device())
    fit(Job((setup.trunk,)), reader)
    reader.features(setup.trunk, setup.benchmark.validation)

    trunk = seconds(lambda: reader.features(setup.trunk, setup.benchmark.train))
    head = seconds(lambda: fit(Job((setup.all_vs_all(),)), reader))
    print(
        f"{machine()}; {len(setup.benchmark.train)} frames: trunk {trunk:.1f} s, head {head:.1f} s"
    )
    one, fast = (
        own_costs(experiment.methods[name], setup, reader) for name in ("mcp", "fast_ovnni")
    )
    training = (trunk + head + fast[0]) / (trunk + head + one[0])
    print(f"training: {fast[0]:.1f} s more, {training:.2f} times one network's")
    print(f"inference: {fast[1]:.3f} s against {one[1]:.3f} s, {fast[1] / one[1]:.2f} times")


if __name__ == "__main__":
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
