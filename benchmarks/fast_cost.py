"""What `fast_ovnni` costs beside one network (`mcp`) on the same trunk, the trunk counted on both
sides. Arguments are overrides of +experiment=camvid_fast, such as dataset.limit=60."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir

from ovnni.cli.known_settings import CONF
from ovnni.cli.resolving import resolve
from ovnni.cli.settings import read_experiment
from ovnni.core.process import prepare_process
from ovnni.devices.hardware import Hardware
from ovnni.features.runner import Runner
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.job import train_job
from ovnni.training.plan import Job
from ovnni.workflows.experiment import PlannedRun
from ovnni.workflows.fitting import make_models
from timing import machine, seconds


def added_costs(name: str, run: PlannedRun, context: TrainingContext) -> tuple[float, float]:
    """Seconds to train the method's head and fit its rule, and to predict one image."""
    planned, plan, runner = run.methods[name], run.plan, context.runner
    started = time.perf_counter()
    train_job(Job(tuple(planned.members)), context)
    model = make_models({name: planned}, plan, runner, keep=0.95)[name]
    training = time.perf_counter() - started
    image = plan.test.read_images(torch.arange(1), plan.preprocessing).to(runner.device)
    with torch.no_grad():
        return training, seconds(lambda: model(image), 6)


def main(folder: Path) -> None:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["+experiment=camvid_fast", *sys.argv[1:]])
    experiment, hardware = read_experiment(resolve(config, "", [])), Hardware()
    run, runner = PlannedRun.of(experiment, hardware), Runner(hardware.device(), Store(folder))
    plan, member, context = run.plan, run.setup.trunk, TrainingContext(run.all_data, runner)
    train_job(Job((member,)), context)
    for split in (plan.validation, plan.calibration):
        runner.features(member, split, plan.preprocessing)

    trunk = seconds(lambda: runner.features(member, plan.train, plan.preprocessing))
    print(f"{machine()}; {len(plan.train)} frames: trunk {trunk:.1f} s")
    names = "mcp", "mcp", "fast_ovnni"  # The first pays for Lightning's first use.
    _, one, fast = (added_costs(name, run, context) for name in names)
    training = (trunk + fast[0]) / (trunk + one[0])
    print(f"training: {fast[0]:.1f} s against {one[0]:.1f} s more, {training:.2f} times in all")
    print(f"inference: {fast[1]:.3f} s against {one[1]:.3f} s, {fast[1] / one[1]:.2f} times")


if __name__ == "__main__":
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
