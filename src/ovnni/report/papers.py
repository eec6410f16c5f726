"""The papers' own figures, in %. Nothing here was measured by this project."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Paper(NamedTuple):
    source: str
    outlier_set: str
    metrics: Sequence[str]
    rows: Mapping[str, Sequence[float]]


OVNNI = "The paper's figures are from Franchi et al. 2020, Tables 1 and 2"
SINE = "The paper's figures are from Maennel 2019"
_IMAGES = ("accuracy", "auroc", "aupr", "fpr95", "correct_auroc", "aupr_error", "aupr_success")
_PIXELS = ("accuracy", "miou", "auroc", "aupr", "fpr95", "correct_auroc", "aupr_error")

PAPERS = {
    "ovnni_mnist": Paper(
        f"{OVNNI}, for MNIST against notMNIST.",
        "notmnist",
        _IMAGES,
        {
            "mcp": (98.8, 94.0, 96.0, 24.6, 92.7, 96.1, 81.4),
            "ocsvm": (98.8, 96.9, 98.0, 12.5, 97.4, 98.4, 95.9),
            "mc_dropout": (98.2, 91.8, 94.9, 35.6, 88.1, 89.8, 81.7),
            "deep_ensemble": (98.9, 97.2, 98.0, 9.2, 97.7, 98.4, 95.8),
            "tradi": (98.6, 96.7, 97.6, 11.0, 97.1, 98.4, 94.6),
            "odin": (98.8, 94.9, 96.7, 17.5, 94.2, 96.8, 85.6),
            "confidnet": (98.2, 97.9, 99.0, 12.7, 97.4, 98.8, 94.1),
            "ova": (97.2, 98.9, 99.4, 5.9, 99.0, 99.5, 97.3),
            "ovnni": (98.8, 99.3, 99.6, 3.5, 99.1, 99.6, 97.9),
        },
    ),
    "ovnni_cifar10": Paper(
        f"{OVNNI}, for ResNet-50 on CIFAR-10 against SVHN.",
        "svhn",
        _IMAGES,
        {
            "mcp": (93.1, 80.4, 89.7, 61.5, 83.9, 92.9, 67.5),
            "ocsvm": (93.1, 78.8, 89.6, 61.5, 79.7, 90.9, 63.5),
            "mc_dropout": (93.1, 80.4, 89.7, 62.6, 83.9, 92.9, 67.5),
            "deep_ensemble": (95.0, 93.0, 96.2, 19.3, 95.8, 97.7, 92.1),
            "odin": (93.1, 80.3, 89.9, 61.3, 83.9, 93.3, 67.2),
            "confidnet": (93.1, 84.8, 94.0, 68.3, 85.1, 94.6, 61.2),
            "ova": (89.3, 88.5, 93.0, 30.9, 91.8, 95.8, 87.1),
            "ovnni": (93.3, 92.2, 95.8, 23.3, 94.3, 97.3, 91.1),
        },
    ),
    "ovnni_camvid": Paper(
        f"{OVNNI}, for ENet on CamVid with cars, pedestrians and bicyclists held out.",
        "held_out",
        _PIXELS,
        {
            "mcp": (85.8, 52.9, 75.4, 10.0, 65.1, 79.7, 52.1),
            "mc_dropout": (80.3, 48.6, 75.4, 10.7, 63.2, 80.2, 56.1),
            "deep_ensemble": (88.0, 58.2, 79.7, 13.0, 55.3, 83.2, 54.3),
            "tradi": (83.4, 51.4, 79.3, 12.8, 57.7, 83.2, 55.9),
            "confidnet": (83.4, 52.8, 81.9, 13.8, 55.8, 81.3, 58.3),
            "ova": (87.9, 52.8, 97.1, 71.1, 13.5, 91.7, 69.6),
            "ovnni": (93.1, 66.1, 96.1, 61.2, 16.5, 94.0, 75.7),
        },
    ),
    "ovnni_streethazards": Paper(
        f"{OVNNI}, for PSPNet on StreetHazards.",
        "held_out",
        _PIXELS[:-1],
        {
            "mcp": (90.0, 54.6, 88.7, 6.9, 26.9, 91.6),
            "mc_dropout": (88.0, 47.9, 69.9, 6.0, 32.0, 88.8),
            "deep_ensemble": (90.2, 55.0, 90.0, 7.2, 25.4, 92.2),
            "tradi": (90.2, 54.6, 89.2, 7.2, 25.3, 92.1),
            "confidnet": (90.0, 54.6, 83.6, 2.3, 26.2, 88.9),
            "ova": (89.7, 54.0, 91.6, 12.7, 21.9, 92.4),
            "ovnni": (90.0, 54.6, 91.2, 12.6, 22.2, 93.0),
        },
    ),
    "ovnni_bdd": Paper(
        f"{OVNNI}, for PSPNet on BDD Anomaly with trains and motorcycles held out.",
        "held_out",
        _PIXELS[:-1],
        {
            "mcp": (89.9, 52.8, 86.0, 5.4, 27.7, 81.4),
            "mc_dropout": (88.7, 49.5, 85.2, 5.0, 29.3, 76.0),
            "deep_ensemble": (91.0, 57.6, 87.0, 6.0, 25.0, 85.5),
            "tradi": (89.9, 52.1, 86.1, 5.6, 26.9, 81.9),
            "confidnet": (89.9, 52.8, 85.4, 5.1, 29.1, 78.3),
            "ova": (89.9, 52.8, 87.0, 4.9, 29.0, 91.2),
            "ovnni": (90.7, 55.4, 87.2, 6.7, 25.0, 91.9),
        },
    ),
    "sine_mnist": Paper(
        f"{SINE}, section 3, which gives the sine ensemble's AUROC as above 99.9.",
        "notmnist",
        ("auroc", "outliers_accepted_at_98"),
        {"deep_ensemble": (97.4, 20), "sine_ensemble": (99.9, 2)},
    ),
    "sine_abstention": Paper(
        f"{SINE}, section 3.",
        "",
        ("accuracy", "error_at_abstention_5", "error_at_abstention_10", "error_at_abstention_25"),
        {"deep_ensemble": (95.1, 2.5, 1.3, 0.3), "sine_ensemble": (96.0, 1.8, 0.8, 0.16)},
    ),
    "sine_convolutional": Paper(
        f"{SINE}, section 5, for convolutional networks on digits 0-4 against 5-9.",
        "held_out",
        ("auroc",),
        {"deep_ensemble": (95.9,), "large_init_ensemble": (98.1,), "sine_ensemble": (99.1,)},
    ),
    "sine_fully_connected": Paper(
        f"{SINE}, section 5, for fully connected networks on digits 0-4 against 5-9.",
        "held_out",
        ("auroc",),
        {"deep_ensemble": (95.2,), "large_init_ensemble": (96.2,), "sine_ensemble": (96.3,)},
    ),
}
