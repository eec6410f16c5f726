"""Tries a graph on OpenVINO in a process of its own, since the default compiler may crash."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ovnni.model.backends.openvino import openvino


def trial_outputs(
    path: Path, settings: Mapping[str, str], batches: Sequence[np.ndarray]
) -> list[list[np.ndarray]] | None:
    """Each batch's outputs, or None if OpenVINO failed."""
    trial = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((path, settings, batches)),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    return None if trial.returncode else pickle.loads(trial.stdout)


def main() -> None:
    path, settings, batches = pickle.load(sys.stdin.buffer)
    compiled = openvino().Core().compile_model(path, "CPU", settings)
    pickle.dump([list(compiled([batch]).values()) for batch in batches], sys.stdout.buffer)


if __name__ == "__main__":
    main()
