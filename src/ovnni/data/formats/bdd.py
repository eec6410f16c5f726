"""BDD Anomaly (Hendrycks et al.): BDD100K's 10K images, split by which classes are held out."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from ovnni.core.errors import OvnniError
from ovnni.core.labels import VOID
from ovnni.data.checks.files import Findings, in_threads_with_bar
from ovnni.data.corpus import Corpus
from ovnni.data.formats.masks import MaskCoding, Pair, pair_folders, split_of_pairs
from ovnni.data.splits.assembly import held_out_indices

CLASSES = [
    *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic_light", "traffic_sign"),
    *("vegetation", "terrain", "sky", "person", "rider", "car", "truck", "bus", "train"),
    *("motorcycle", "bicycle"),
]
TRAIN_IDS = MaskCoding({**{label: label for label in range(len(CLASSES))}, 255: VOID})
SHIFTED_IDS = MaskCoding({**{label + 2: label for label in range(len(CLASSES))}, 1: VOID})
IMAGE_FOLDERS = ["seg/images", "images/10k"]
MASK_FOLDERS = {
    "seg/labels": TRAIN_IDS,
    "labels/sem_seg/masks": TRAIN_IDS,
    "seg/train_labels": SHIFTED_IDS,
}
MASKS_WITHOUT_IMAGE = 6
"""The published archive has this many."""

Frame = TypeVar("Frame")


def anomaly_split(
    samples: Iterable[tuple[Frame, str, Collection[int]]], held_out: Collection[int]
) -> dict[str, list[Frame]]:
    """From (sample, its official split, its labels): any with a held-out pixel moves to test."""
    splits: dict[str, list[Frame]] = {"train": [], "val": [], "test": []}
    for sample, official, labels in samples:
        splits["test" if any(label in held_out for label in labels) else official].append(sample)
    return splits


def load(root: str, held_out: Sequence[str]) -> Corpus:
    folder, findings = Path(root).expanduser(), Findings()
    outlier_labels = held_out_indices(CLASSES, held_out)
    images = next((name for name in IMAGE_FOLDERS if (folder / name).is_dir()), None)
    masks = next((name for name in MASK_FOLDERS if (folder / name).is_dir()), None)
    if not images or not masks:
        raise OvnniError(
            f"BDD100K is not in {folder}. It needs registration, so fetch its 10K images and their "
            f"segmentation masks, and unpack them there as {' or '.join(IMAGE_FOLDERS)} and "
            f"{' or '.join(MASK_FOLDERS)}; or set paths.data or dataset.root."
        )
    coding = MASK_FOLDERS[masks]

    samples: list[tuple[Pair, str, Collection[int]]] = []
    strays: list[str] = []
    for official in ("train", "val"):
        unpaired = Findings(strays, findings.notes)
        pairs = pair_folders(
            folder / images / official, folder / masks / official, unpaired, ["_train_id"]
        )
        labels = in_threads_with_bar(partial(_labels_in, coding), pairs, "Reading masks")
        samples += [(pair, official, label) for pair, label in zip(pairs, labels, strict=True)]
    expected = len(strays) <= MASKS_WITHOUT_IMAGE and all("has no image" in s for s in strays)
    (findings.notes if expected else findings.problems).extend(strays)

    splits = anomaly_split(samples, outlier_labels)
    train, validation, test = (split_of_pairs(pairs, coding) for pairs in splits.values())
    return Corpus("bdd", CLASSES, train, validation, test, findings=findings)


def _labels_in(coding: MaskCoding, pair: Pair) -> list[int]:
    try:
        return coding.read(pair[1]).unique_consecutive().unique().tolist()
    except OvnniError:
        return []  # The check of all files reports it, together with any other problem.
