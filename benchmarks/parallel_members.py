"""Unpacked members on two CPU processes against one, with one thread each. Arguments are passed to
both runs, such as paths.data=DIR."""

import subprocess
import sys
import tempfile
from pathlib import Path

from ovnni.report.run_record import RunRecord
from timing import seconds

# Ten convolutional networks: nine digits against the rest, and the all-vs-all one.
RUN = [
    *("dataset=mnist", "dataset.outliers=[]", "dataset.held_out=[9]", "architecture=convnet"),
    *("recipe=convnet", "recipe.epochs=1", "dataset.limit=20000", "method=[ovnni]", "bootstrap=0"),
    *("trainer.accelerator=cpu", "trainer.threads=1"),
]


def run(devices: int) -> tuple[RunRecord, float]:
    with tempfile.TemporaryDirectory() as folder:
        places = [f"paths.store={folder}/store", f"hydra.run.dir={folder}/run"]
        command = [sys.executable, "-m", "src.train", *RUN, f"trainer.devices={devices}", *places]
        whole = seconds(
            lambda: subprocess.run([*command, *sys.argv[1:]], check=True, capture_output=True)
        )
        return RunRecord.load(Path(folder, "run")), whole


if __name__ == "__main__":
    (one, one_whole), (two, two_whole) = run(1), run(2)
    times = one.seconds["training"], two.seconds["training"]
    print(f"training: {times[0]:.1f} s against {times[1]:.1f} s, {times[0] / times[1]:.2f} times")
    print(f"whole command: {one_whole:.1f} s against {two_whole:.1f} s")
    gap = max(abs(a.value - b.value) for a, b in zip(one.results, two.results, strict=True))
    print(f"largest difference between their results: {gap:.0e}")
