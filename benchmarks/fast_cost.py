"""What `fast_ovnni` costs beside one network (`mcp`) on the same trunk, the trunk counted on both
sides. Arguments are overrides of +experiment=camvid_fast, such as dataset.limit=60."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir

from ovnni.cli.known_settings import CONF
from ovnni.cli.settings import read_experiment
from ovnni.cli.train import resolve
from ovnni.devices.hardware import Hardware
from ovnni.experiment import make_setup
from ovnni.fitting import fit
from ovnni.methods import Method, Setup
from ovnni.process import prepare_process
from ovnni.runner import Runner
from ovnni.store.members import Store
from ovnni.training.job import Workshop, train_job
from ovnni.training.plan import Job
from timing import machine, seconds


@torch.no_grad()
def added_costs(method: Method, setup: Setup, runner: Runner) -> tuple[float, float]:
    """Seconds to fit the rule on the trained head, and to predict one image."""
    benchmark, started = setup.benchmark, time.perf_counter()
    predictor = fit({"method": method}, setup, runner)["method"]
    fitting = time.perf_counter() - started
    image = benchmark.test.read_images(torch.arange(1), benchmark.preprocessing).to(runner.device)
    return fitting, seconds(lambda: predictor(image), 6)


def main(folder: Path) -> None:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["+experiment=camvid_fast", *sys.argv[1:]])
    experiment, hardware = read_experiment(resolve(config, "", [])), Hardware()
    setup = make_setup(experiment, hardware)
    benchmark, runner = setup.benchmark, Runner(hardware.device(), Store(folder))
    workshop = Workshop(benchmark, runner)
    train_job(Job((setup.trunk,)), workshop)
    runner.features(setup.trunk, benchmark.validation, benchmark.preprocessing)

    trunk = seconds(lambda: runner.features(setup.trunk, benchmark.train, benchmark.preprocessing))
    head = seconds(lambda: train_job(Job((setup.all_vs_all(),)), workshop))
    print(
        f"{machine()}; {len(setup.benchmark.train)} frames: trunk {trunk:.1f} s, head {head:.1f} s"
    )
    one, fast = (
        added_costs(experiment.methods[name], setup, runner) for name in ("mcp", "fast_ovnni")
    )
    training = (trunk + head + fast[0]) / (trunk + head + one[0])
    print(f"training: {fast[0]:.1f} s more, {training:.2f} times one network's")
    print(f"inference: {fast[1]:.3f} s against {one[1]:.3f} s, {fast[1] / one[1]:.2f} times")


if __name__ == "__main__":
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
