"""The host's processor time for a training sample, in the epochs after the first. That is what can
starve a GPU: reading a batch, and drawing its augmentation. The device does the rest.

DATA holds CamVid. Without StreetHazards beside it, its files are stood in for by CamVid's frames,
enlarged to 1280x720 and saved in its format.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from PIL import Image

from ovnni.cli.known_settings import CONF
from ovnni.cli.resolving import resolve
from ovnni.cli.settings import read_experiment
from ovnni.data.augmentation import draw_views
from ovnni.data.residency import resident
from ovnni.data.split import Split
from ovnni.training.batches import Images
from ovnni.workflows.experiment import Experiment
from timing import machine


def experiment(name: str, data: Path, *overrides: str) -> Experiment:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [f"+experiment={name}_ovnni", f"paths.data={data}", *overrides])
        return read_experiment(resolve(config, "", []))


def write_stand_in(camvid: Split, top: Path) -> None:
    parts = {"train/{}/training/t1-3": 32, "train/{}/validation/t4": 2, "test/{}/test/t5": 2}
    frames = iter(range(0, len(camvid), 5))
    for part, count in parts.items():
        for number in range(count):
            index = torch.tensor([next(frames)])
            image = Image.fromarray(camvid.read_images(index)[0].permute(1, 2, 0).numpy())
            mask = camvid.read_labels(index, (720, 1280))[0].clamp(min=0).numpy() + 1
            files = {
                "images": image.resize((1280, 720)).convert("RGBA"),
                "annotations": Image.fromarray(mask.astype(np.uint8)),
            }
            for kind, content in files.items():
                path = top / "StreetHazards" / part.format(kind) / f"{number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                content.save(path)


def report(name: str, run: Experiment) -> None:
    train, preprocessing, recipe = run.plan.train, run.plan.preprocessing, run.recipe
    decoded = resident(train, preprocessing, torch.device("cpu"))
    milliseconds = []
    for split in (decoded, train):
        source, started = Images(split, preprocessing), time.process_time()
        for indices in torch.randperm(len(split)).split(recipe.batch_size):
            source.read(indices)
            draw_views(len(indices), torch.Size(preprocessing.size), recipe.augmentation)
        milliseconds.append(1000 * (time.process_time() - started) / len(split))
    print(f"{name}: {milliseconds[0]:.2f} ms resident, {milliseconds[1]:.1f} ms from its files")


def main(data: Path) -> None:
    torch.set_num_threads(1)
    print(machine())
    camvid = experiment("camvid", data)
    report("CamVid", camvid)
    with tempfile.TemporaryDirectory() as folder:
        name = "StreetHazards"
        if not (data / name).exists():
            data, name = Path(folder), f"{name}, stood in for"
            write_stand_in(camvid.plan.train, data)
        report(name, experiment("streethazards", data, "dataset.limit=100"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
