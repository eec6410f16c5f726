"""Writes what evaluating found into a run's folder, for trained and for saved models alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
import torch

from ovnni.core.files import atomic_write, write_json
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.evaluation.intervals import with_intervals
from ovnni.evaluation.records import Evaluation
from ovnni.features.runner import Runner
from ovnni.features.sampling import embeddings
from ovnni.methods import Setup
from ovnni.metrics.confusion import by_class
from ovnni.model.model import Model
from ovnni.report.figures import confusion_matrix, draw_all
from ovnni.report.page import GALLERIES_FILE
from ovnni.report.run_record import RunRecord
from ovnni.report.style import Figures
from ovnni.review.doubtful_labels import Doubts, label_doubts, mask_doubts
from ovnni.review.galleries import Galleries
from ovnni.review.image_table import write_image_table
from ovnni.review.measurements import Measurements
from ovnni.review.other_thresholds import threshold_curve
from ovnni.review.pictures import TrainingPictures
from ovnni.review.verdict import verdict


@dataclass(frozen=True)
class TrainingReview:
    """What is known of the recommended model's training images."""

    pictures: TrainingPictures | None = None
    doubts: Doubts | None = None


def review_training(model: Model, plan: DataPlan, setup: Setup, runner: Runner) -> TrainingReview:
    network, preprocessing, train = model.module.main_network, plan.preprocessing, setup.data.train
    if not network or not plan.policy.is_reviewed:
        return TrainingReview()
    step = ceil(len(train) / plan.task.neighbours_searched)
    searched = train[torch.arange(0, len(train), step)]
    if train.has_masks:
        features = embeddings(runner, network, searched, preprocessing)
        is_head = network.trunk and network.blueprint.outputs == len(plan.classes)
        doubts = mask_doubts(train, network, preprocessing, runner) if is_head else None
    else:
        labelled = Split.joined([plan.train, plan.held_back])
        of_labelled = embeddings(runner, network, labelled, preprocessing)
        row_of = {identity: row for row, identity in enumerate(labelled.identities)}
        features = of_labelled[[row_of[identity] for identity in searched.identities]]
        if setup.trunk and setup.trunk.parent:  # An adapted trunk has learnt the wrong labels too.
            pretrained = runner.network(setup.trunk.parent)
            of_labelled = embeddings(runner, pretrained, labelled, preprocessing)
        doubts = label_doubts(labelled, of_labelled, len(plan.classes))
    pictures = TrainingPictures.of(searched, features, plan.classes, preprocessing)
    return TrainingReview(pictures, doubts)


def record_evaluations(
    record: RunRecord,
    folder: Path,
    plan: DataPlan,
    models: Mapping[str, Model],
    evaluations: Mapping[str, Evaluation],
    runner: Runner,
    bootstrap: int,
    review: TrainingReview,
) -> None:
    """Fills `record` in, and writes all of the folder but the record itself, models and the
    report."""
    record.results, record.differences = with_intervals(
        evaluations, plan, bootstrap, record.baseline
    )
    for name, evaluation in evaluations.items():
        record.by_class[name] = by_class(evaluation.confusion, plan.classes)
        with atomic_write(folder / "records" / f"{name}.npy") as file:
            np.save(file, evaluation.records)
    if not (name := record.recommended):  # type: ignore[assignment]
        return
    model, records = models[name], evaluations[name].records
    figures = Figures(folder / "figures", record.figures)
    confusion_matrix(figures, evaluations[name].confusion, plan.classes, name)
    draw_all(figures, evaluations, models, plan, runner.device)
    measured = Measurements(model, plan, evaluations[name], record.results, record.estimate)
    record.verdict = verdict(measured, is_smoke_run=record.budget == "smoke")
    record.threshold_curve = threshold_curve(model, records, plan.outlier_sets)
    write_image_table(folder / "images.csv", plan, records, review.doubts)
    if plan.policy.is_reviewed:
        maker = Galleries(model, plan, runner, review.pictures)
        galleries = maker.of_test_data(records)
        if review.doubts:
            galleries.append(maker.of_doubts(review.doubts))
        write_json(folder / GALLERIES_FILE, [gallery for gallery in galleries if gallery["items"]])
