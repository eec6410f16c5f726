"""Times each command and the Python API as whole processes, beside the script that a user would
write and ONNX Runtime. RUN is a finished default run, and IMAGES a folder of small images from
which one file, 600 files and 60 photos of 12 megapixels are made; a segmenter gets a tenth as
many."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

import ovnni
from ovnni.data.images.listing import find_images
from ovnni.model.folders import model_folder

OVNNI = [str(Path(sys.executable).with_name("ovnni"))]
PYTHON_API = """import sys, pathlib, ovnni
ovnni.load(sys.argv[1]).predict(sorted(pathlib.Path(sys.argv[2]).iterdir()))"""


def process(*command: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    started = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def write_inputs(images: list[Path], scratch: Path, share: float) -> dict[str, Path]:
    counts = {"one": 1, "small": round(600 * share), "photos": round(60 * share)}
    grain = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), "u1")
    for kind, count in counts.items():
        (scratch / kind).mkdir()
        for index, path in zip(range(count), cycle(images)):
            if kind == "photos":
                enlarged = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000)))
                Image.fromarray(enlarged.clip(0, 243) + grain).save(
                    scratch / kind / f"{index}.jpg", quality=90
                )
            else:
                shutil.copy(path, scratch / kind / f"{index}{path.suffix}")
    return {f"{count} {kind}": scratch / kind for kind, count in counts.items()}


def steady_state(folder: Path, graph: Path, paths: list[Path]) -> None:
    """ONNX Runtime gets its images ready, in batches of 16; ovnni reads its own from the files."""
    import onnxruntime  # After ovnni, which turns its telemetry off.

    model, seconds = ovnni.load(folder), {}
    height, width = model.preprocessing.size
    pixels = np.stack([Image.open(path).convert("RGB").resize((width, height)) for path in paths])
    batches = np.split(pixels.transpose(0, 3, 1, 2).copy(), range(16, len(paths), 16))
    session = onnxruntime.InferenceSession(graph)
    for name, work in {
        "ovnni": lambda: model.predict(paths),
        "onnx": lambda: [session.run(None, {"images": batch}) for batch in batches],
    }.items():
        for _ in range(2):
            started = time.perf_counter()
            work()
            seconds[name] = (time.perf_counter() - started) / len(paths)
    print(
        f"steady state: {1000 * seconds['ovnni']:.1f} ms an image, ONNX Runtime in float32 "
        f"{1000 * seconds['onnx']:.1f} ms, {seconds['onnx'] / seconds['ovnni']:.1f} times as fast"
    )


def main(run: Path, images: Path, labelled: Path | None, scratch: Path) -> None:
    folder = model_folder(run)
    model = ovnni.load(folder)
    is_segmentation, size = model.task.has_masks, model.preprocessing.size
    inputs = write_inputs(find_images(images, []), scratch, 0.1 if is_segmentation else 1)
    plain = [sys.executable, Path(__file__).with_name("plain_predict.py")]
    for title, files in inputs.items():
        seconds, memory = process(*OVNNI, "predict", run, files, "--out", scratch / "out")
        in_python, _ = process(sys.executable, "-c", PYTHON_API, run, files)
        script, _ = process(*plain, files, *size, *([scratch] if is_segmentation else []))
        print(
            f"predict, {title}: {seconds:.1f} s, {memory:.1f} GB; from Python {in_python:.1f} s; "
            f"plain script {script:.1f} s; {script / seconds:.1f} times as fast",
            flush=True,
        )
    commands = {
        "export": ["--fixed-size", "--onnx", scratch / "model.onnx"],
        "calibrate": ["--keep", 0.9, "--out", scratch / "new"],
        "suggest": [images, "--out", scratch / "suggested"],
    }
    if labelled:
        commands["evaluate"] = [labelled, "--out", scratch / "evaluated"]
    for name, arguments in commands.items():
        seconds, memory = process(*OVNNI, name, run, *arguments)
        print(f"{name}: {seconds:.1f} s, {memory:.1f} GB", flush=True)
    if not is_segmentation:
        steady_state(folder, scratch / "model.onnx", sorted((scratch / "small").iterdir())[:160])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--labelled", type=Path, help="data for timing evaluate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.run, options.images, options.labelled, Path(temporary))
