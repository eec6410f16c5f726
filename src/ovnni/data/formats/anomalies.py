"""Test images whose masks say only known or not: RoadAnomaly (Lis et al. 2019), SegmentMeIfYouCan
(Chan et al. 2021), Fishyscapes Lost and Found (Blum et al. 2021), or the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ovnni.core.errors import OvnniError
from ovnni.core.image_set import ImageSet
from ovnni.core.labels import OUTLIER, VOID
from ovnni.data.checks.files import Findings, checked
from ovnni.data.formats import mask_folder
from ovnni.data.formats.class_table import ClassRow
from ovnni.data.formats.download import Download, obtain
from ovnni.data.formats.masks import MaskCoding, Pair, split_of_pairs
from ovnni.data.images.listing import is_image, walk
from ovnni.data.split import Split
from ovnni.data.splits.unseen import unseen_part

KNOWN = 0
KNOWN_NAMES = ("known", "background", "normal", "inlier")
CODING = MaskCoding({0: KNOWN, 1: OUTLIER, 255: VOID})
ROAD_ANOMALY_CODING = MaskCoding({0: KNOWN, 2: OUTLIER})
SMIYC_SUFFIX = "_labels_semantic.png"
UNSCORED_OBSTACLES = tuple(f"validation_{number}" for number in (19, *range(21, 30)))
"""The starts of the names that SegmentMeIfYouCan leaves out of ObstacleTrack-validation."""
PUBLIC = {
    "road_anomaly": Download(
        "https://datasets-cvlab.epfl.ch/2019-road-anomaly/RoadAnomaly_jpg.zip",
        "87a0908e5c72827824693913cf2e4fb0",
    ),
    "smiyc_anomaly": Download(
        "https://zenodo.org/record/5270237/files/dataset_AnomalyTrack.zip",
        "231bf79ed58924bcd33d9cbe22e61076",
    ),
    "smiyc_obstacle": Download(
        "https://zenodo.org/record/5281633/files/dataset_ObstacleTrack.zip",
        "895fb36d18765482cc291f69e63d6da6",
    ),
}


@dataclass(frozen=True)
class AnomalySet:
    split: Split
    has_small_objects: bool
    notes: list[str]

    def without(self, seen: Mapping[str, ImageSet], name: str) -> Self:
        notes = list(self.notes)
        return replace(self, split=unseen_part(self.split, seen, name, notes), notes=notes)


def public_folder(name: str, data: Path) -> Path:
    return obtain(data / name, [PUBLIC[name]])


def load(top: Path, jpeg_side: int | None = None) -> AnomalySet:
    """`jpeg_side` is the model's, so that images have the identities that it knows them by."""
    if not top.is_dir():
        raise OvnniError(f"There is no folder {top}. The public sets are {', '.join(PUBLIC)}.")
    files, findings = sorted(walk(top)), Findings()
    coding, has_small_objects = CODING, False
    images = {path.with_suffix(""): path for path in files if is_image(path)}
    if masks := [path for path in files if path.name == "labels_semantic.png"]:
        coding, wanted = ROAD_ANOMALY_CODING, [mask.parent.with_suffix("") for mask in masks]
    elif masks := [path for path in files if path.name.endswith(SMIYC_SUFFIX)]:
        has_small_objects = (
            "obstacle" in str(masks[0].resolve().relative_to(top.resolve().parent)).lower()
        )
        if has_small_objects:
            masks = _scored_obstacles(masks, findings)
        wanted = [mask.parents[1] / "images" / _frame(mask) for mask in masks]
    elif any("leftImg8bit" in path.name for path in files):
        # SegmentMeIfYouCan scores Fishyscapes as it does its anomaly track.
        masks = [path for path in files if path.name.endswith("_labels.png")]
        images = {Path(path.stem): path for path in files if is_image(path)}
        wanted = [
            Path(mask.stem.partition("_")[2].removesuffix("labels") + "leftImg8bit")
            for mask in masks
        ]
    else:
        return _checked(*_users_set(top), top, False, jpeg_side)
    pairs: list[Pair] = []
    for mask, image in zip(masks, wanted, strict=True):
        if image in images:
            pairs.append((images[image], mask))
        else:
            findings.problems.append(f"The mask {mask} has no image named {image}.")
    return _checked(split_of_pairs(pairs, coding), findings, top, has_small_objects, jpeg_side)


def _frame(mask: Path) -> str:
    return mask.name.removesuffix(SMIYC_SUFFIX)


def _scored_obstacles(masks: list[Path], findings: Findings) -> list[Path]:
    scored = [mask for mask in masks if not _frame(mask).startswith(UNSCORED_OBSTACLES)]
    if left_out := len(masks) - len(scored):
        findings.notes.append(
            f"{left_out} frames are left out, as in SegmentMeIfYouCan's validation set: "
            "validation_19, and validation_21 to validation_29."
        )
    return scored


def _users_set(top: Path) -> tuple[Split, Findings]:
    usual = [ClassRow("known", 0), ClassRow("anomaly", 1)]
    corpus = mask_folder.load(str(top), usual_classes=usual)
    labels = [KNOWN if name.casefold() in KNOWN_NAMES else OUTLIER for name in corpus.classes]
    if KNOWN not in labels:
        raise OvnniError(f"In {top}'s class table, name what is no anomaly 'known'.")
    return Split.joined(list(corpus.splits.values())).relabelled(labels), corpus.findings


def _checked(
    split: Split, findings: Findings, top: Path, has_small_objects: bool, jpeg_side: int | None
) -> AnomalySet:
    split = checked(split, findings, jpeg_side=jpeg_side)
    findings.raise_problems()
    if not any(findings.inspections[source].pixel_counts[0] for source in split.sources):
        raise OvnniError(f"No mask in {top} marks an anomaly.")
    return AnomalySet(split, has_small_objects, findings.notes)
