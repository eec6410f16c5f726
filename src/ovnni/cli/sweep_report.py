"""The Hydra callback that checks a multirun's folder, and ends it with one report over its runs."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ovnni.cli.failures import explain, fail
from ovnni.core.errors import OvnniError
from ovnni.core.output_kinds import REPORT, SWEEP_CONFIG, TUNED
from ovnni.core.outputs import Output, record_outputs


def _is_first_rank() -> bool:
    from ovnni.devices.world import torchrun_world

    world = torchrun_world()
    return not (world and world.rank)


class SweepReport(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Refuses, before the first job, a folder that could not take the report."""
        folder = Path(config.hydra.sweep.dir)
        try:
            for kind in (REPORT, TUNED):
                Output(folder, kind)
            sweep_config = Output(folder, SWEEP_CONFIG)
            if (folder / SWEEP_CONFIG.main_file).exists() and _is_first_rank():
                with sweep_config.writing():
                    pass  # This clears the way, since Hydra would overwrite the file.
        except (OvnniError, OSError) as error:
            fail(f"Error: {explain(error)}")

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from ovnni.report.page import find_runs, publish_report
        from ovnni.report.tuning import TUNED_FILE, write_tuned

        folder = Path(config.hydra.sweep.dir)
        if not _is_first_rank():
            return
        try:
            record_outputs(folder, SWEEP_CONFIG)
            runs = find_runs([folder])
            publish_report(runs, folder)
            with Output(folder, TUNED).writing() as draft:
                tuned = write_tuned(list(runs.values()), draft)
        except Exception as error:  # Hydra would make a mere warning of it.
            fail(f"Error: the sweep ran, but its report failed: {explain(error)}")
        print(f"\nThe sweep's report is {folder / 'report.html'}")
        for best in tuned.values():
            settings = " ".join(f"{key}={value}" for key, value in best["settings"].items())
            print(f"Best of {best['tried']}, at {100 * best['auroc']:.1f} AUROC: {settings}")
        if tuned:
            print(f"To use that on the test data, add tuned={folder / TUNED_FILE}")
