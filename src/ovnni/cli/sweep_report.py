"""The Hydra callback that ends a multirun with one report over its runs."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig


class SweepReport(Callback):
    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from ovnni.report.page import find_runs, write_report
        from ovnni.training.world import torchrun_world

        folder, world = Path(config.hydra.sweep.dir), torchrun_world()
        if (not world or world.rank == 0) and any(folder.rglob("run.json")):
            write_report(find_runs([folder]), folder)
            print(f"\nThe sweep's report is {folder / 'report.html'}")
