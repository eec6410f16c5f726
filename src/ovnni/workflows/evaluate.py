"""`ovnni evaluate`: a saved model on labelled images that are new to it. It needs no store."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ovnni.core.errors import OvnniError
from ovnni.core.output_kinds import EVALUATION
from ovnni.core.outputs import Output
from ovnni.core.process import quiet_lightning
from ovnni.core.progress import Progress
from ovnni.data.corpus import Corpus
from ovnni.data.for_model import read_labelled, scoring_plan
from ovnni.data.formats import anomalies as anomaly_formats
from ovnni.data.formats.anomalies import AnomalySet
from ovnni.data.formats.layout import OutlierFolders, outlier_folders
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.devices.hardware import float_settings
from ovnni.evaluation import loop
from ovnni.features.runner import Runner
from ovnni.model.folders import PICTURES_FILE
from ovnni.model.loading import as_model
from ovnni.model.model import CANNOT_CHECK, Model
from ovnni.report.page import write_report
from ovnni.report.run_record import RunRecord
from ovnni.review.pictures import TrainingPictures
from ovnni.workflows.recording import TrainingReview, record_evaluations

BOOTSTRAP = 200


def evaluate(
    model: Model | str | Path,
    data: Corpus | str | Path | None = None,
    *,
    out: str | Path,
    outliers: OutlierFolders = None,
    anomalies: OutlierFolders = None,
    classes: Any = None,
    progress: Progress | None = None,
) -> RunRecord:
    """Writes a run's results, images.csv and report to `out`. Images that trained the model or set
    its threshold are left out.

    `data` is any labelled layout that training reads; of one with splits, the test split. `classes`
    names the masks' classes, as `dataset.classes` does. `anomalies` are folders of images whose
    masks say only known or not, and need no `data`."""
    reads = [Path(given) for given in (model, data) if isinstance(given, str | Path)]
    reads += [*outlier_folders(outliers).values(), *outlier_folders(anomalies).values()]
    output, progress = Output(out, EVALUATION, reads), progress or Progress()
    model = as_model(model)
    review = TrainingReview(_training_pictures(model))
    anomaly_sets = {
        name: _unseen_anomalies(model, name, top)
        for name, top in outlier_folders(anomalies).items()
    }
    if data is not None:
        plan = plan_for(model, data, outliers, classes)
    elif anomaly_sets and not outliers:
        plan = _without_known_data(model, anomaly_sets)
    else:
        raise OvnniError("Give labelled data to evaluate on.")
    notes = [CANNOT_CHECK] if model.training_images is None else []
    notes += [*plan.notes, *(note for found in anomaly_sets.values() for note in found.notes)]
    plan = replace(plan, notes=notes)
    progress.data_understood(plan)

    runner, models = Runner(model.module.device, progress=progress), {model.method: model}
    record = RunRecord.about(
        plan,
        runner.device,
        name="evaluation",
        budget="full",
        seed=0,
        keep=model.keep,
        settings={"model": model.method},
    )
    with (
        quiet_lightning(),
        float_settings(),
        torch.no_grad(),
        output.writing(progress.note) as folder,
    ):
        if data is not None:
            record.recommended = model.method
            record.notes = [*_what_it_lacks(model), *record.notes]
            evaluations = loop.evaluate(models, plan.scored, runner)
            record_evaluations(record, folder, plan, models, evaluations, runner, BOOTSTRAP, review)
        for name, found in anomaly_sets.items():
            record.results += loop.evaluate_anomalies(models, name, found, runner, BOOTSTRAP)
        record.save(folder)
        write_report({folder: record}, folder)
    return record


def plan_for(
    model: Model, data: Corpus | str | Path, outliers: OutlierFolders = None, classes: Any = None
) -> DataPlan:
    """It tests on the data's test split if there is one, and else on all of it."""
    if isinstance(data, Corpus):
        corpus = replace(data, findings=data.findings.copy())
    else:
        root = Path(data).expanduser()
        corpus = read_labelled(root, outliers, model.task, model.provenance, classes, model.classes)
    if corpus.train.has_masks != model.task.has_masks:
        raise OvnniError(f"The model labels {model.task.unit}, and {corpus.name} does not.")
    if corpus.test is not None:
        corpus.findings.notes.append("Only the test split is used.")
    images = Split.joined(list(corpus.splits.values())) if corpus.test is None else corpus.test
    return scoring_plan(corpus, images, model.classes, model.reading, model.seen_images)


def _training_pictures(model: Model) -> TrainingPictures | None:
    content = model.extra_files.get(PICTURES_FILE)
    try:
        return TrainingPictures.from_bytes(content) if content else None
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise OvnniError(
            f"The model's {PICTURES_FILE} is damaged: {error}. Copy it again, or delete it to get "
            "a report without training images."
        ) from error


def _unseen_anomalies(model: Model, name: str, top: Path) -> AnomalySet:
    if not model.task.has_masks:
        raise OvnniError("Masks of anomalies are for a segmenter. Give a classifier outliers.")
    return anomaly_formats.load(top, model.preprocessing.jpeg_side).without(model.seen_images, name)


def _without_known_data(model: Model, anomaly_sets: Mapping[str, AnomalySet]) -> DataPlan:
    return DataPlan.for_testing(
        next(iter(anomaly_sets.values())).split,
        name=", ".join(anomaly_sets),
        classes=model.classes,
        preprocessing=model.preprocessing,
    )


def _what_it_lacks(model: Model) -> list[str]:
    notes = []
    if model.calibration.certainties is None:
        notes.append(
            "This model holds no calibration scores, as those of ovnni 0.1.0 do not, so the report "
            "cannot show other thresholds. `ovnni calibrate` with known images adds them."
        )
    if PICTURES_FILE not in model.extra_files:
        notes.append(
            "The model holds no training pictures to show; save_pictures=true would add them."
        )
    if used := model.provenance.get("threshold_used_outliers"):
        notes.append(
            f"Its threshold was set on the outliers in {used}. Figures on their kind are too good."
        )
    return notes
