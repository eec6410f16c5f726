"""The Hydra callback that prepares a multirun's folder, and ends it with one report."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ovnni.cli.failures import explain, fail
from ovnni.core.errors import OvnniError, bullets
from ovnni.core.output_kinds import REPORT, SWEEP, TUNED
from ovnni.core.outputs import Output


class SweepReport(Callback):
    """Hydra would make a mere warning of an exception here, so failures exit."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        from ovnni.devices.world import World, torchrun_world

        if error := (torchrun_world() or World()).from_first(lambda: _prepare(config)):
            fail(f"Error: {error}")

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from ovnni.devices.world import is_first_rank
        from ovnni.report.page import find_failures

        if not is_first_rank():
            return
        folder = Path(config.hydra.sweep.dir)
        failures = find_failures([folder])
        problems = []
        if failures:
            lines = [f"{job}: {error}".replace("\n", "\n    ") for job, error in failures.items()]
            problems.append(
                f"{len(lines)} of the sweep's jobs failed.\n{bullets(lines, len(lines))}"
            )
        try:
            if any(folder.rglob("run.json")):
                _report(folder, failures)
        except Exception as error:
            problems.append(f"the sweep ran, but its report failed: {explain(error)}")
        if problems:
            fail("\n".join(f"Error: {problem}" for problem in problems))


def _prepare(config: DictConfig) -> str | None:
    """Sets an earlier sweep aside, or returns why this one must not start."""
    from ovnni.cli.alike_jobs import refuse_alike_jobs

    folder = Path(config.hydra.sweep.dir)
    reads = [Path(config.tuned)] if isinstance(config.tuned, str) else []
    try:
        output = Output(folder, SWEEP, reads)
        refuse_alike_jobs(config)
        with output.writing():
            pass  # The jobs fill the folder one by one.
        for kind in (REPORT, TUNED):
            Output(folder, kind)
    except (OvnniError, OSError) as error:
        return explain(error)
    return None


def _report(folder: Path, failures: dict[str, str]) -> None:
    from ovnni.report.page import find_runs, publish_report
    from ovnni.report.tuning import TUNED_FILE, write_tuned

    runs = find_runs([folder])
    publish_report(runs, folder, failures)
    with Output(folder, TUNED).writing() as draft:
        tuned = write_tuned(list(runs.values()), draft)
    print(f"\nThe sweep's report is {folder / 'report.html'}")
    for best in tuned.values():
        settings = " ".join(f"{key}={value}" for key, value in best["settings"].items())
        print(f"Best of {best['tried']}, at {100 * best['auroc']:.1f} AUROC: {settings}")
    if tuned:
        print(f"To use that on the test data, add tuned={folder / TUNED_FILE}")
