"""The 8x8 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak)."""

import torch

from ovnni.data.corpus import Corpus
from ovnni.data.split import Split


def load() -> Corpus:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    return Corpus("digits", list("0123456789"), Split(images, torch.tensor(digits.target)))
