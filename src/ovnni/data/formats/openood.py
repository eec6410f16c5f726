"""OpenOOD v1.5's benchmarks (Zhang et al. 2023), from its own list files."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as T

from ovnni.core.errors import OvnniError, check_choice
from ovnni.data.corpus import Corpus
from ovnni.data.formats.text_table import read_text
from ovnni.data.images.reading import read_image
from ovnni.data.samples import Samples
from ovnni.data.split import Split

CIFAR_FAR = ["mnist", "svhn", "texture", "places365"]
IMAGENET = {"near": ["ssb_hard", "ninco"], "far": ["inaturalist", "textures", "openimage_o"]}
MOS_SUFFIX = "_mos"
"""Such a list holds known images again, with the groups of classes that the method MOS needs."""
FAMILIES = {
    "cifar10": {"near": ["cifar100", "tin"], "far": CIFAR_FAR},
    "cifar100": {"near": ["cifar10", "tin"], "far": CIFAR_FAR},
    "imagenet200": IMAGENET,
    "imagenet": IMAGENET,
}


@dataclass(frozen=True)
class CentreCrop:
    """Outliers shrink like the known images, or their sharpness would give them away."""

    short_side: int
    side: int

    def __call__(self, path: Path) -> Tensor:
        return T.center_crop(T.resize(read_image(path), [self.short_side]), [self.side] * 2)


def load(root: str, benchmark: str, development: bool = False) -> Corpus:
    check_choice("dataset.benchmark", benchmark, FAMILIES)
    top, is_small = Path(root).expanduser(), benchmark.startswith("cifar")
    lists = top / "benchmark_imglist" / benchmark
    read = CentreCrop(32, 32) if is_small else CentreCrop(256, 224)

    def listed(role: str, name: str) -> Split:
        images = "images_classic" if is_small or name == "textures" else "images_largescale"
        paths, labels = _read_list(lists / f"{role}_{name}.txt", top / images)
        return Split(Samples.of(read, paths), torch.tensor(labels))

    train, validation, test = (listed(role, benchmark) for role in ("train", "val", "test"))
    count = int(train.strata.max()) + 1
    for split in (train, validation, test):
        if strays := set(split.strata.tolist()) - set(range(count)):
            raise OvnniError(f"A list in {lists} has the label {min(strays)}, which no class has.")
    families = {} if development else FAMILIES[benchmark]
    names = [name for family in families.values() for name in family]
    if development:
        stems = [path.stem for path in sorted(lists.glob("val_*.txt"))]
        names = [stem.removeprefix("val_") for stem in stems if not stem.endswith(MOS_SUFFIX)]
    outliers = {
        name: Split.of_outliers(listed("val" if development else "test", name).images)
        for name in names
        if name != benchmark
    }
    classes = [str(label) for label in range(count)]
    name = f"openood_{benchmark}"
    return Corpus(name, classes, train, validation, test, outliers, outlier_families=families)


def _read_list(path: Path, images: Path) -> tuple[list[Path], list[int]]:
    if not path.is_file():
        raise OvnniError(
            f"{path} is missing. Fetch OpenOOD's data with its own script, and set dataset.root to "
            "the folder that holds benchmark_imglist."
        )
    paths, labels = [], []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            *name, label = line.strip().rsplit(maxsplit=1)
            if not name or not label.removeprefix("-").isdecimal():
                raise OvnniError(f"{path}, line {number}: expected a path, a space and a label.")
            paths.append(images / name[0])
            labels.append(int(label))
    if not paths:
        raise OvnniError(f"{path} lists no image.")
    if missing := [image for image in paths if not image.is_file()]:
        raise OvnniError(f"{len(missing):,} files in {path} are missing, such as {missing[0]}.")
    return paths, labels
