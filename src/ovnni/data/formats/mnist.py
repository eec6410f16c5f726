"""MNIST and FashionMNIST, with notMNIST and the sine paper's constructed sets as outliers."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torchvision import datasets

from ovnni.core.errors import OvnniError, check_choice
from ovnni.data.checks.files import Findings, checked
from ovnni.data.corpus import Corpus
from ovnni.data.formats import constructed
from ovnni.data.formats.download import Download, obtain
from ovnni.data.images.listing import find_images
from ovnni.data.samples import image_files
from ovnni.data.split import Split

IDX_SETS = {"mnist": datasets.MNIST, "fashion_mnist": datasets.FashionMNIST}
NOTMNIST = Download(
    "https://zenodo.org/record/8274268/files/notMNIST_small.zip", "3de91fb69221d9c2d5c57387101ebc6c"
)
OUTLIER_SETS = [
    *IDX_SETS,
    *("notmnist", "masked_fashion_mnist", "masked_notmnist", "flipped"),
    *constructed.GENERATED,
]
DEVELOPMENT_IMAGES = 5000
SWAPPED_VALIDATION_PART = 12
"""Which makes 5,000 images, as without the swap."""


def load(
    root: str,
    cache: str,
    name: str = "mnist",
    outliers: Sequence[str] = (),
    swap_splits: bool = False,
    development: bool = False,
    limit: int | None = None,
) -> Corpus:
    """`swap_splits` trains on all 10,000 test images, and validates and tests on the 60,000."""
    check_choice("data set", name, IDX_SETS)
    outliers = [outliers] if isinstance(outliers, str) else outliers or ()
    for outlier_set in outliers:
        check_choice("outlier set", outlier_set, [other for other in OUTLIER_SETS if other != name])
    folder, findings = Path(root).expanduser(), Findings()
    train = _read_idx(folder, name, train=not swap_splits)
    test = _read_idx(folder, name, train=swap_splits)
    validation = None
    if swap_splits:
        indices, count = torch.arange(len(test)), len(test) // SWAPPED_VALIDATION_PART
        validation, test = test[indices[:count]], test[indices[count:]]
    train_images = torch.as_tensor(train.images)

    def outlier_split(kind: str) -> Split:
        if kind in IDX_SETS:
            images = torch.as_tensor(_read_idx(folder, kind, train=development).images)
            return Split.of_outliers(images[:DEVELOPMENT_IMAGES] if development else images)
        if kind == "notmnist":
            return _notmnist(folder, development, limit, findings)
        if kind == "flipped":
            source = (
                train[torch.arange(min(len(train), DEVELOPMENT_IMAGES))] if development else test
            )
            return Split.of_outliers(constructed.flipped_digits(source))
        if kind.startswith("masked_"):
            images = torch.as_tensor(outlier_split(kind.removeprefix("masked_")).images)
            return Split.of_outliers(constructed.masked(images, train_images))
        stream = "development" if development else "test"
        return Split.of_outliers(
            constructed.generated(kind, train_images, limit, stream, Path(cache))
        )

    classes = list("0123456789") if name == "mnist" else datasets.FashionMNIST.classes
    sets = {kind: outlier_split(kind) for kind in outliers}
    findings.notes[:] = dict.fromkeys(findings.notes)  # Masked notMNIST reads the same files.
    return Corpus(name, classes, train, validation, test, outliers=sets, findings=findings)


def _read_idx(root: Path, name: str, *, train: bool) -> Split:
    reader = IDX_SETS[name]
    downloads = [Download(reader.mirrors[0] + file, md5) for file, md5 in reader.resources]
    folder = obtain(root / reader.__name__ / "raw", downloads)
    try:
        stored = reader(root, train=train)
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise OvnniError(
            f"The IDX files in {folder} are incomplete. Remove the folder to download them again."
        ) from error
    return Split(stored.data[:, None], stored.targets)


def _notmnist(root: Path, development: bool, limit: int | None, findings: Findings) -> Split:
    """As one tensor. Letters A and B are the ones for tuning."""
    folder = obtain(root / "notMNIST_small", [NOTMNIST], inner="notMNIST_small")
    letters = [folder / "A", folder / "B"] if development else [folder]
    paths = [path for letter in letters for path in find_images(letter, findings.notes)]
    paths = paths[:: max(1, len(paths) // limit)] if limit else paths
    files = checked(Split.of_outliers(image_files(paths, channels=1)), findings)
    if not len(files):
        raise OvnniError(f"{folder} holds no readable image. Remove it to download it again.")
    return Split.of_outliers(files.read_images(torch.arange(len(files))))
