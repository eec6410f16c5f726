"""pytorch-ood's detectors, with their own defaults, and a logistic regression on frozen DINOv2."""

from functools import cache
from pathlib import Path

# First, since it turns off the telemetry of libraries that the others may import.
import ovnni  # noqa: F401

# isort: split
import numpy as np
import timm
import torch
from PIL import Image
from pytorch_ood import detector as ood
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import train_test_split
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.v2 import functional as T

from ovnni.metrics import Calibration

SIDE = 154


@cache
@torch.no_grad()
def features_of(folder: Path) -> tuple[Tensor, np.ndarray]:
    """And each image's class."""
    trunk = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, img_size=SIDE).eval()
    paths, features = sorted(folder.glob("*/*")), []
    for start in range(0, len(paths), 16):
        pictures = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
        resized = [each.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for each in pictures]
        images = torch.stack([T.pil_to_tensor(each) for each in resized]) / 255
        with torch.autocast("cpu", enabled=torch.cpu.get_capabilities().get("avx512_bf16", False)):
            features.append(trunk(T.normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)))
    return torch.cat(features).float(), np.array([path.parent.name for path in paths])


def detectors(head: nn.Linear) -> dict[str, object]:
    """Each takes the features as its input."""
    same, as_map = nn.Identity(), nn.Unflatten(1, (-1, 1, 1))
    from_map = nn.Sequential(nn.Flatten(), head)
    return {
        "softmax": ood.MaxSoftmax(head),
        "max_logit": ood.MaxLogit(head),
        "energy": ood.EnergyBased(head),
        "gen": ood.GEN(head),
        "knn": ood.KNN(same),
        "mahalanobis": ood.Mahalanobis(same),
        "rmd": ood.RMD(same),
        "vim": ood.ViM(same, head.in_features // 2, head.weight, head.bias),
        "nnguide": ood.NNGuide(same, head),
        "fdbd": ood.fDBD(same, head),
        "she": ood.SHE(same, head),
        "react": ood.ReAct(as_map, from_map),
    }


@torch.no_grad()
def peer_figures(field: Path, held_out: list[str]) -> dict[str, list[float]]:
    """In the order of fields.COLUMNS. A fifth of the training images set the thresholds."""
    (features, names), (test, truth) = features_of(field / "train"), features_of(field / "test")
    known, is_outlier = np.flatnonzero(~np.isin(names, held_out)), np.isin(truth, held_out)
    train, spare = train_test_split(known, test_size=0.2, random_state=0, stratify=names[known])
    regression = LogisticRegression(max_iter=2000).fit(features[train], names[train])
    head = nn.Linear(features.shape[1], len(regression.classes_))
    head.weight.copy_(torch.tensor(regression.coef_))
    head.bias.copy_(torch.tensor(regression.intercept_))

    confidence, predicted = head(test[~is_outlier]).softmax(1).max(1)
    is_right = torch.tensor(regression.classes_[predicted] == truth[~is_outlier])
    accuracy, ece = float(is_right.float().mean()), Calibration()(confidence, is_right)
    labels = torch.tensor(np.searchsorted(regression.classes_, names[train]))
    figures = {}
    for name, detector in detectors(head).items():
        detector.fit(DataLoader(TensorDataset(features[train], labels), 256))
        doubt = detector.predict(test).numpy()
        kept = doubt <= np.quantile(detector.predict(features[spare]), 0.95, method="weibull")
        title = "logistic regression" if name == "softmax" else f"pytorch-ood {name}"
        figures[title] = [
            accuracy,
            roc_auc_score(is_outlier, doubt),
            average_precision_score(is_outlier, doubt),
            kept[~is_outlier].mean(),
            kept[is_outlier].mean(),
            ece if name == "softmax" else np.nan,
            np.nan,
        ]
    return figures
