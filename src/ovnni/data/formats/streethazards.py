"""StreetHazards (Hendrycks et al.): simulated streets, with anomalies in the test split only."""

from pathlib import Path

from ovnni.core.labels import OUTLIER
from ovnni.data.checks.files import Findings
from ovnni.data.corpus import Corpus
from ovnni.data.formats.download import Download, obtain
from ovnni.data.formats.masks import MaskCoding, pair_folders, split_of_pairs
from ovnni.data.split import Split

CLASSES = [
    *("unlabeled", "building", "fence", "other", "pedestrian", "pole", "road_line"),
    *("road", "sidewalk", "vegetation", "car", "wall", "traffic_sign"),
]
CODING = MaskCoding({**{label + 1: label for label in range(len(CLASSES))}, 14: OUTLIER})
SOURCE = "https://people.eecs.berkeley.edu/~hendrycks"
ARCHIVES = {
    "train": Download(f"{SOURCE}/streethazards_train.tar", "cd2d1a8649848afb85b5059d227d2090"),
    "test": Download(f"{SOURCE}/streethazards_test.tar", "8c547c1346b00c21b2483887110bfea7"),
}


def load(root: str) -> Corpus:
    findings = Findings()

    def split(archive: str, part: str) -> Split:
        folder = obtain(Path(root).expanduser() / archive, [ARCHIVES[archive]], inner=archive)
        images, masks = folder / "images" / part, folder / "annotations" / part
        return split_of_pairs(pair_folders(images, masks, findings), CODING, ignore_alpha=True)

    splits = split("train", "training"), split("train", "validation"), split("test", "test")
    return Corpus("streethazards", CLASSES, *splits, has_outlier_labels=True, findings=findings)
