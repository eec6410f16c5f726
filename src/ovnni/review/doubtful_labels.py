"""Training images that look mislabelled."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ovnni.core.labels import is_known
from ovnni.core.prediction import spread_cells
from ovnni.core.preprocessing import Preprocessing
from ovnni.data.split import Split
from ovnni.features.runner import Runner
from ovnni.methods.evidence import balanced_rows, kernel, kernel_width
from ovnni.methods.rule import argmax_classes
from ovnni.networks.network import Network

BANK = 3000
RIDGE = 0.3
"""Far more than for scoring, so that a wrong label cannot sway its neighbours."""
MAX_MASKS = 200


@dataclass(frozen=True)
class Doubts:
    split: Split
    doubt: Tensor
    """(N,). Above 0, another class fits better. For masks, the share of pixels where one does."""
    likelier: Tensor
    """(N,): that other class."""


def label_doubts(split: Split, embeddings: Tensor, classes: int) -> Doubts:
    """By kernel ridge regression on all the other images, which has a closed form."""
    labels, features = split.strata, embeddings.float()
    kept = balanced_rows(labels, BANK)
    bank, targets = features[kept], F.one_hot(labels[kept], classes).float()
    gamma = kernel_width(bank)
    inverse = torch.linalg.inv(kernel(bank, bank, gamma) + RIDGE * torch.eye(len(bank)))
    coefficients = inverse @ targets
    fits = torch.cat([kernel(part, bank, gamma) @ coefficients for part in features.split(2048)])
    fits[kept] = targets - coefficients / inverse.diagonal()[:, None]
    best_other, likelier = fits.scatter(1, labels[:, None], -torch.inf).max(1)
    return Doubts(split, best_other - fits.gather(1, labels[:, None])[:, 0], likelier)


def mask_doubts(
    split: Split, head: Network, preprocessing: Preprocessing, runner: Runner
) -> Doubts:
    """A head is too small to learn a wrong mask by heart, so it goes on disagreeing with it."""
    split = split[torch.arange(0, len(split), 1 + (len(split) - 1) // MAX_MASKS)]
    shares, likelier = [], []
    for indices, outputs in runner.outputs(head, split, preprocessing):
        predicted = argmax_classes(spread_cells(outputs.logits, head.blueprint.outputs))[:, 0].cpu()
        for truth, labels in zip(
            split.read_labels(indices, predicted.shape[1:]), predicted, strict=True
        ):
            differs = is_known(truth) & (truth != labels)
            shares.append(float(differs.sum() / is_known(truth).sum().clamp(min=1)))
            likelier.append(int(labels[differs].bincount(minlength=1).argmax()))
    return Doubts(split, torch.tensor(shares), torch.tensor(likelier))
