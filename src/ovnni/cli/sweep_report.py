"""The Hydra callback that ends a multirun with one report over its runs."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ovnni.cli.failures import explain, fail


class SweepReport(Callback):
    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from ovnni.devices.world import torchrun_world
        from ovnni.report.page import find_runs, write_report
        from ovnni.report.tuning import TUNED_FILE, write_tuned

        folder, world = Path(config.hydra.sweep.dir), torchrun_world()
        if world and world.rank:
            return
        try:
            runs = find_runs([folder])
            write_report(runs, folder)
            tuned = write_tuned(list(runs.values()), folder)
        except Exception as error:  # Hydra would make a mere warning of it.
            fail(f"Error: the sweep ran, but its report failed: {explain(error)}")
        print(f"\nThe sweep's report is {folder / 'report.html'}")
        for best in tuned.values():
            settings = " ".join(f"{key}={value}" for key, value in best["settings"].items())
            print(f"Best of {best['tried']}, at {100 * best['auroc']:.1f} AUROC: {settings}")
        if tuned:
            print(f"To use that on the test data, add tuned={folder / TUNED_FILE}")
