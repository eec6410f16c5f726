"""Runs the GPU tests and the device benchmark, and writes what they found to one short file.

It needs no network and no data, and gives up on either part rather than take over 8 minutes.
"""

import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
TESTS = "tests/test_accelerators.py", "tests/test_metrics.py"
WORKERS = "-n", "logical", "--maxprocesses=8", "--dist=worksteal"
PARTS = {
    "tests": (250, ["-m", "pytest", *WORKERS, "-q", "-rfEs", "--tb=line", "-Wignore", *TESTS]),
    "benchmarks/device.py": (210, ["benchmarks/device.py"]),
}
"""Each one's seconds, and Python's arguments."""
LINES_KEPT = 15


def run(limit: int, arguments: list[str]) -> tuple[bool, list[str]]:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": ROOT}
    try:
        finished = subprocess.run([sys.executable, "-u", *arguments], timeout=limit, **options)
    except subprocess.TimeoutExpired as late:
        return False, [*(late.stdout or b"").decode().splitlines(), f"Stopped after {limit} s."]
    return finished.returncode == 0, finished.stdout.decode().splitlines()


def main(result: Path) -> None:
    if not torch.accelerator.is_available():
        sys.exit("This machine has no GPU that torch can use.")
    names = [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())] or ["mps"]
    lines, outcomes = [f"torch {torch.__version__} on {', '.join(names)}"], []
    for name, (limit, arguments) in PARTS.items():
        started = time.monotonic()
        passed, output = run(limit, arguments)
        outcomes.append(passed)
        verdict = "passed" if passed else "FAILED"
        lines += ["", f"{name}: {verdict} in {time.monotonic() - started:.0f} s"]
        lines += output[-LINES_KEPT:]
    result.write_text("\n".join(lines) + "\n")
    print(result.read_text(), end="")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
