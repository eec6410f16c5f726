"""Writes what evaluating found into a run's folder, for trained and for saved models alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ovnni.core.files import atomic_write, write_json
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.evaluation.intervals import with_intervals
from ovnni.evaluation.loop import Evaluation
from ovnni.features.runner import Runner
from ovnni.methods import Setup
from ovnni.metrics.confusion import by_class
from ovnni.model.predictor import Predictor
from ovnni.report.figures import confusion_matrix, draw_all
from ovnni.report.page import GALLERIES_FILE
from ovnni.report.run_record import RunRecord
from ovnni.report.style import Gallery
from ovnni.review.doubtful_labels import Doubts, label_doubts, mask_doubts
from ovnni.review.galleries import Galleries
from ovnni.review.image_table import write_image_table
from ovnni.review.other_thresholds import threshold_curve
from ovnni.review.pictures import TrainingPictures
from ovnni.review.verdict import verdict
from ovnni.workflows.preparation import held_back

MAX_NEIGHBOURS = {False: 20_000, True: 200}
"""Training images to search, for images and for masks."""


@dataclass(frozen=True)
class Training:
    """What is known of the recommended model's training images."""

    pictures: TrainingPictures | None = None
    doubts: Doubts | None = None


def about_training(
    predictor: Predictor, benchmark: DataPlan, setup: Setup, runner: Runner
) -> Training:
    network, preprocessing = predictor.main_network, benchmark.preprocessing
    if not network or not (benchmark.census and benchmark.census.is_users):
        return Training()
    train = setup.benchmark.train
    step = 1 + (len(train) - 1) // MAX_NEIGHBOURS[train.has_masks]
    searched = train[torch.arange(0, len(train), step)]
    embeddings = runner.embeddings(network, searched, preprocessing)
    pictures = TrainingPictures.of(searched, embeddings, benchmark.classes, preprocessing)
    if train.has_masks:
        is_head = network.trunk and network.blueprint.outputs == len(benchmark.classes)
        return Training(
            pictures, mask_doubts(train, network, preprocessing, runner) if is_head else None
        )
    if setup.trunk and setup.trunk.parent:  # An adapted trunk has learnt the wrong labels too.
        network = runner.network(setup.trunk.parent)
    labelled = Split.joined([benchmark.train, held_back(benchmark)])
    embeddings = runner.embeddings(network, labelled, preprocessing)
    return Training(pictures, label_doubts(labelled, embeddings, len(benchmark.classes)))


def record_evaluations(
    record: RunRecord,
    folder: Path,
    benchmark: DataPlan,
    predictors: Mapping[str, Predictor],
    evaluations: Mapping[str, Evaluation],
    runner: Runner,
    bootstrap: int,
    training: Training,
) -> None:
    """Fills `record` in, and writes all of the folder but the record itself, models and the
    report."""
    record.results, record.differences = with_intervals(evaluations, benchmark, bootstrap)
    for name, evaluation in evaluations.items():
        record.by_class[name] = by_class(evaluation.confusion, benchmark.classes)
        with atomic_write(folder / "records" / f"{name}.npy") as file:
            np.save(file, evaluation.records)
    if not (name := record.recommended):  # type: ignore[assignment]
        return
    predictor, records = predictors[name], evaluations[name].records
    figures = Gallery(folder / "figures", record.figures)
    confusion_matrix(figures, evaluations[name].confusion, benchmark.classes, name)
    draw_all(figures, evaluations, predictors, benchmark, runner.device)
    record.verdict = verdict(
        name, record.results, record.by_class[name], benchmark, predictor.keep, record.estimate
    )
    record.threshold_curve = threshold_curve(predictor, records, benchmark.outlier_sets)
    write_image_table(folder / "images.csv", benchmark, records, training.doubts)
    if record.is_users:
        maker = Galleries(predictor, benchmark, runner, training.pictures)
        galleries = maker.of_test_data(records)
        if training.doubts:
            galleries.append(maker.of_doubts(training.doubts))
        write_json(folder / GALLERIES_FILE, [each for each in galleries if each["items"]])
