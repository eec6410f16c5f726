"""CIFAR-10 (Krizhevsky), with SVHN's test split (Netzer et al.) as outliers."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import torch
from torchvision.datasets import CIFAR10, SVHN

from ovnni.data.benchmark import Corpus
from ovnni.data.download import Download, obtain
from ovnni.data.split import Split
from ovnni.errors import OvnniError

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
    archive = Download(CIFAR10.url, CIFAR10.tgz_md5)
    folder = obtain(data / CIFAR10.base_folder, [archive], inner=CIFAR10.base_folder)
    train = _read_batches([folder / name for name, _ in CIFAR10.train_list])
    test = _read_batches([folder / name for name, _ in CIFAR10.test_list])
    return Corpus("cifar10", CLASSES, train, test=test, outliers={} if development else _svhn(data))


def _read_batches(paths: list[Path]) -> Split:
    images, labels = [], []
    for path in paths:
        try:
            with path.open("rb") as file:
                batch = _ArrayUnpickler(file, encoding="bytes").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise OvnniError(f"{path} is not a CIFAR-10 batch: {error}.") from error
        fields = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
        if strays := set(fields["labels"]) - set(range(len(CLASSES))):
            raise OvnniError(f"{path} has the label {min(strays)}, which no class has.")
        images.append(fields["data"].reshape(-1, 3, 32, 32))
        labels += list(fields["labels"])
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
