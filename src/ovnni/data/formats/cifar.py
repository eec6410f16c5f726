"""CIFAR-10 and CIFAR-100 (Krizhevsky), with SVHN's test split (Netzer et al.) as outliers."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch
from torchvision.datasets import CIFAR10, CIFAR100, SVHN

from ovnni.core.errors import OvnniError
from ovnni.data.corpus import Corpus
from ovnni.data.formats.download import Download, obtain
from ovnni.data.split import Split

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR's batches are pickles. This reads their arrays and refuses anything else."""

    def find_class(self, module: str, name: str) -> Any:
        is_array = module.split(".")[0] == "numpy" and name in {
            *("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
        }
        if not is_array and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def load(root: str, development: bool = False) -> Corpus:
    data = Path(root).expanduser()
    train, test = _splits(CIFAR10, data, "labels", len(CLASSES))
    return Corpus("cifar10", CLASSES, train, test=test, outliers={} if development else _svhn(data))


def load_100(root: str, development: bool = False) -> Corpus:
    data, outliers = Path(root).expanduser(), {}
    classes = _unpickled(_folder(CIFAR100, data) / "meta")["fine_label_names"]
    classes = [name.decode() if isinstance(name, bytes) else name for name in classes]
    train, test = _splits(CIFAR100, data, "fine_labels", len(classes))
    if not development:
        _, near = _splits(CIFAR10, data, "labels", len(CLASSES))
        outliers = {"cifar10": Split.of_outliers(near.images), **_svhn(data)}
    return Corpus("cifar100", classes, train, test=test, outliers=outliers)


def _folder(kind: Any, data: Path) -> Path:
    return obtain(
        data / kind.base_folder, [Download(kind.url, kind.tgz_md5)], inner=kind.base_folder
    )


def _splits(kind: Any, data: Path, key: str, classes: int) -> list[Split]:
    """Training and test images. `kind` is torchvision's class, which knows the files' names."""
    folder = _folder(kind, data)
    return [
        _read_batches([folder / name for name, _ in listed], key, classes)
        for listed in (kind.train_list, kind.test_list)
    ]


def _unpickled(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            fields = _ArrayUnpickler(file, encoding="bytes").load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise OvnniError(f"{path} is not a CIFAR batch: {error}.") from error
    return {key.decode() if isinstance(key, bytes) else key: fields[key] for key in fields}


def _read_batches(paths: list[Path], key: str, classes: int) -> Split:
    images, labels = [], []
    for path in paths:
        fields = _unpickled(path)
        if strays := set(fields[key]) - set(range(classes)):
            raise OvnniError(f"{path} has the label {min(strays)}, which no class has.")
        images.append(fields["data"].reshape(-1, 3, 32, 32))
        labels += list(fields[key])
    return Split(torch.from_numpy(np.concatenate(images)), torch.tensor(labels))


def _svhn(data: Path) -> dict[str, Split]:
    url, name, md5 = SVHN.split_list["test"]
    candidates = [
        data / name,
        data / "SVHN" / name,
    ]  # torchvision keeps it in the root it is given.
    path = (
        next(filter(Path.exists, candidates), None)
        or obtain(data / "SVHN", [Download(url, md5)]) / name
    )
    try:
        images = torch.from_numpy(scipy.io.loadmat(str(path))["X"])
    except (OSError, ValueError, KeyError, scipy.io.matlab.MatReadError) as error:
        raise OvnniError(f"{path} is not SVHN's test split: {error}.") from error
    return {"svhn": Split.of_outliers(images.permute(3, 2, 0, 1).contiguous())}
