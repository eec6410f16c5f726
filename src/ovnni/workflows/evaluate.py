"""Checking a saved model on new data, and moving its threshold. Neither needs a store."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ovnni.core.errors import OvnniError, check_number
from ovnni.core.labels import is_known
from ovnni.core.progress import Progress
from ovnni.core.run_folder import check_run_folder, whole_folder
from ovnni.data.checks.files import Findings
from ovnni.data.for_model import for_scoring, is_unlabelled, read_labelled, unlabelled
from ovnni.data.formats.anomalies import AnomalySet
from ovnni.data.formats.anomalies import load as load_anomalies
from ovnni.data.formats.layout import OutlierFolders, outlier_folders
from ovnni.data.plan import Corpus, DataPlan
from ovnni.data.split import Split
from ovnni.devices.hardware import float_settings
from ovnni.features.runner import Runner
from ovnni.model import calibration
from ovnni.model.folders import PICTURES_FILE
from ovnni.model.model import Model, load
from ovnni.review.pictures import TrainingPictures

ModelLike = Model | str | Path
BOOTSTRAP = 200


def _loaded(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def benchmark_for(
    model: Model, data: Corpus | str | Path, outliers: OutlierFolders = None, classes: Any = None
) -> DataPlan:
    if not isinstance(data, Corpus):
        root = Path(data).expanduser()
        data = read_labelled(root, outliers, model.is_segmentation, model.provenance, classes)
    return for_scoring(
        replace(data, findings=data.findings.copy()), model.classes, model.preprocessing
    )


def evaluate(
    model: ModelLike,
    data: Corpus | str | Path | None = None,
    *,
    out: str | Path,
    outliers: OutlierFolders = None,
    anomalies: OutlierFolders = None,
    classes: Any = None,
    progress: Progress | None = None,
) -> Any:
    """Writes a run's results, images.csv and report to `out`, and returns its `RunRecord`.

    `data` is any labelled layout that training reads; of one with splits, the test split. `classes`
    names the masks' classes, as `dataset.classes` does. `anomalies` are folders of images whose
    masks say only known or not, and need no `data`."""
    from ovnni.core.process import quiet_lightning
    from ovnni.evaluation import loop
    from ovnni.evaluation.anomalies import evaluate_anomalies
    from ovnni.report.page import write_report
    from ovnni.report.run_record import RunRecord
    from ovnni.workflows.recording import Training, record_evaluations

    out, progress = Path(out).expanduser(), progress or Progress()
    if (out / "models").exists():
        raise OvnniError(f"{out} holds trained models. Give the evaluation a folder of its own.")
    check_run_folder(out, [Path(each) for each in (model, data) if isinstance(each, str | Path)])
    model = _loaded(model)
    anomaly_sets = {name: load_anomalies(top) for name, top in outlier_folders(anomalies).items()}
    if anomaly_sets and not model.is_segmentation:
        raise OvnniError("Masks of anomalies are for a segmenter. Give a classifier outliers.")
    if data is not None:
        benchmark = benchmark_for(model, data, outliers, classes)
        progress.data_understood(benchmark)
    elif anomaly_sets and not outliers:
        benchmark = _without_known_data(model, anomaly_sets)
    else:
        raise OvnniError("Give labelled data to evaluate on.")
    runner = Runner(model.device, progress=progress, watched=model.main_network)
    record = RunRecord.about(
        benchmark,
        runner.device,
        name="evaluation",
        budget="full",
        seed=0,
        keep=model.keep,
        settings={"model": model.method},
    )
    record.notes = [*record.notes, *(note for each in anomaly_sets.values() for note in each.notes)]
    saved = model.extra_files.get(PICTURES_FILE)
    training = Training(TrainingPictures.from_bytes(saved) if saved else None)
    predictors = {model.method: model}
    with (
        quiet_lightning(),
        float_settings(),
        torch.no_grad(),
        whole_folder(out, progress) as folder,
    ):
        if data is not None:
            record.recommended, record.is_users = model.method, True
            record.notes = [*_what_it_lacks(model), *record.notes]
            evaluations = loop.evaluate(predictors, benchmark.scored, runner)
            record_evaluations(
                record, folder, benchmark, predictors, evaluations, runner, BOOTSTRAP, training
            )
        for name, each in anomaly_sets.items():
            record.results += evaluate_anomalies(predictors, name, each, runner, BOOTSTRAP)
        record.save(folder)
        write_report({folder: record}, folder)
    return record


def _without_known_data(model: Model, anomaly_sets: Mapping[str, AnomalySet]) -> DataPlan:
    test = next(iter(anomaly_sets.values())).split
    nothing, name = test[torch.arange(0)], ", ".join(anomaly_sets)
    return DataPlan(name, model.classes, nothing, nothing, nothing, test, {}, model.preprocessing)


def _what_it_lacks(model: Model) -> list[str]:
    notes = []
    if model.calibration_certainties is None:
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
            f"Its threshold was set on the outliers in {used}. Figures on those are too good."
        )
    return notes


def calibrate(
    model: ModelLike,
    data: Corpus | str | Path | None = None,
    *,
    keep: float | None = None,
    outliers: str | Path | None = None,
    accept: float | None = None,
    classes: Any = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Model:
    """A new model, saved to `out` if that is given, whose threshold keeps the share `keep` of known
    images, or accepts only the share `accept` of `outliers`.

    `data` are known images that the model was not trained on, labelled or in a plain folder.
    Without any, the scores that the model holds are used."""
    if (outliers is None) != (accept is None) or (keep is not None and accept is not None):
        raise OvnniError("Give either a share to keep, or outliers and a share of them to accept.")
    if data is None and keep is None and accept is None:
        raise OvnniError("Give known images, a share to keep, or outliers and a share to accept.")
    model, progress = _loaded(model), progress or Progress()
    keep = model.keep if keep is None else keep
    check_number("The share to keep", keep, minimum=0.01, below=1)
    runner = Runner(model.device, progress=progress)
    provenance = {k: v for k, v in model.provenance.items() if k != "threshold_used_outliers"}
    model = model.changed(provenance=provenance)
    with float_settings():
        if data is not None:
            known, is_labelled = _known_images(model, data, classes, progress)
            model = calibration.calibrate(
                {"": model}, known, runner, keep, is_labelled=is_labelled
            )[""]
        elif outliers is None:
            model = calibration.with_threshold(model, keep)
        if outliers is not None and accept is not None:
            model = _aimed_at_outliers(model, Path(outliers).expanduser(), accept, runner)
    if out is not None:
        model.save(out)
    return model


def _known_images(
    model: Model, data: Corpus | str | Path, classes: Any, progress: Progress
) -> tuple[Split, bool]:
    """And whether they have labels."""
    if not isinstance(data, Corpus) and Path(data).is_dir() and is_unlabelled(Path(data)):
        return _whole_images(model, Path(data), progress), False
    benchmark = benchmark_for(model, data, None, classes)
    progress.data_understood(benchmark)
    known = benchmark.test[is_known(benchmark.test.strata).nonzero()[:, 0]]
    if not len(known):
        raise OvnniError(
            f"None of these classes is one of the model's: {', '.join(model.classes)}."
        )
    return known, True


def _whole_images(model: Model, folder: Path, progress: Progress) -> Split:
    """For a segmenter, with masks that make every pixel count."""
    findings = Findings()
    split = unlabelled(folder, model.preprocessing, findings)
    for note in findings.notes:
        progress.note(note)
    if model.is_segmentation:
        return replace(split, labels=split.strata[:, None, None])
    return split


def _aimed_at_outliers(model: Model, folder: Path, accept: float, runner: Runner) -> Model:
    check_number("The share to accept", accept, minimum=0.001, below=1)
    split = _whole_images(model, folder, runner.progress)
    scored = calibration.calibrate({"": model}, split, runner, 0.5)[""].calibration_certainties
    assert scored is not None
    groups = None if model.is_segmentation else len(split)
    threshold = -calibration.threshold_for(-scored, 1 - accept, groups)
    known, keep = model.calibration_certainties, model.keep
    if known is not None:
        keep = float((known >= threshold).float().mean())
    provenance: Mapping[str, Any] = {
        **model.provenance,
        "threshold_used_outliers": f"{folder.resolve().name} ({len(split):,} images, {accept:.1%} "
        "to be accepted)",
    }
    return model.changed(threshold=threshold, keep=keep, provenance=provenance)
