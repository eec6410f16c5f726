"""Streaming detection metrics: memory over 1.4 billion pixels, speed, and error. With --run, also
the error on the real scores of each method in a finished segmentation run."""

import argparse
from pathlib import Path

# First, since it turns off the telemetry of libraries that the others may import.
import ovnni

# isort: split
import numpy as np
import torch
from omegaconf import OmegaConf
from sklearn import metrics as exact
from torchmetrics.classification import BinaryAUROC

from ovnni.cli.settings import read_plan
from ovnni.core.labels import OUTLIER, VOID
from ovnni.metrics import Calibration, OutlierDetection
from ovnni.report.run_record import RunRecord
from timing import machine, megabytes, seconds

IMAGE, IMAGES = 720 * 1280, 1500
NAMES = ("auroc", "aupr", "fpr95")


def synthetic(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    is_outlier = torch.rand(count) < 0.02
    return 3 * torch.randn(count) + 5 * is_outlier - 6, is_outlier


def errors(found: dict[str, float], score: torch.Tensor, is_outlier: torch.Tensor) -> str:
    fpr, tpr, _ = exact.roc_curve(is_outlier, score, drop_intermediate=False)
    truth = (
        exact.auc(fpr, tpr),
        exact.average_precision_score(is_outlier, score),
        fpr[np.argmax(tpr >= 0.95)],
    )
    return ", ".join(
        f"{name} {abs(found[name] - value):.0e}" for name, value in zip(NAMES, truth, strict=True)
    )


def whole_test_set() -> None:
    """Three images over and over, so that the exact answer is that of the three."""
    images = [synthetic(IMAGE) for _ in range(3)]
    confidences = [0.75 + torch.rand(IMAGE) / 4 for _ in images]
    correct = torch.arange(IMAGE) % 10 < 7  # Below every bin's confidence, so the ECE is one gap.
    before, detection, calibration = megabytes(), OutlierDetection(streaming=True), Calibration()
    for index in range(IMAGES):
        detection.update(*images[index % 3])
        calibration.update(confidences[index % 3], correct)
    found, ece, extra = detection.compute(), calibration.compute(), megabytes() - before
    ece_error = abs(ece - (float(torch.cat(confidences).double().mean()) - 0.7))
    off = errors(found, *map(torch.cat, zip(*images, strict=True)))
    print(f"{IMAGE * IMAGES:,} pixels: {extra:.0f} MB extra; errors: {off}, ece {ece_error:.0e}")


def speed() -> None:
    score, is_outlier = synthetic(20_000_000)

    def computed(metric, score):
        metric.update(score, is_outlier)
        return metric.compute()

    ours = seconds(lambda: computed(OutlierDetection(streaming=True), score), 3)
    probability = score.sigmoid()  # torchmetrics would apply it anyway.
    theirs = seconds(lambda: computed(BinaryAUROC(validate_args=False), probability), 2)
    print(
        f"20 M scores: {ours:.3f} s, torchmetrics {theirs:.1f} s, {theirs / ours:.0f} times as fast"
    )
    print(
        f"  errors: {errors(computed(OutlierDetection(streaming=True), score), score, is_outlier)}"
    )


@torch.no_grad()
def real_scores(run: Path) -> None:
    record = RunRecord.load(run)
    test = read_plan(OmegaConf.to_container(OmegaConf.load(run / "config.yaml").dataset)).test
    for method in record.costs:
        predictor, scores, labels = ovnni.load(run / "models" / method).module, [], []
        for index in torch.arange(len(test)).split(1):
            (mask,) = test.read_truth(index)
            prediction = predictor.finish(predictor.scores(test.read_images(index)), mask.shape)
            scores.append(-prediction.certainty[0][mask != VOID])
            labels.append(mask[mask != VOID] == OUTLIER)
        found = {name: record.value(method, name, "held_out") for name in NAMES}
        off = errors(found, torch.cat(scores), torch.cat(labels))
        print(f"{method}, {sum(map(len, scores)):,} pixels: {off}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path)
    print(machine())
    torch.manual_seed(0)
    if folder := parser.parse_args().run:
        real_scores(folder)
    else:
        whole_test_set()
        speed()
