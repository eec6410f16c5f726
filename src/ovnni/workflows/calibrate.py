"""`ovnni calibrate`: a saved model with another threshold. It needs no store."""

from contextlib import suppress
from dataclasses import replace
from itertools import compress
from math import inf
from pathlib import Path
from typing import Any

import torch

from ovnni.core.errors import OvnniError, bullets, check_number
from ovnni.core.labels import OUTLIER
from ovnni.core.output_kinds import MODEL
from ovnni.core.outputs import Output
from ovnni.core.prediction import Scores
from ovnni.core.progress import Progress
from ovnni.data.corpus import Corpus
from ovnni.data.for_model import (
    labels_of,
    names_a_class,
    read_labelled,
    read_unlabelled,
    scoring_plan,
)
from ovnni.data.formats.mask_folder import NoMasksError
from ovnni.data.plan import DataPlan
from ovnni.data.split import Split
from ovnni.data.splits.unseen import AllSeenError
from ovnni.devices.hardware import float_settings
from ovnni.features.runner import Runner
from ovnni.methods.scoring import HeldBackScores, score_rules
from ovnni.model.loading import as_model
from ovnni.model.model import CANNOT_CHECK, Model
from ovnni.tasks.classify import images_to_promise
from ovnni.workflows.fitting import calibration_from

LEAST_KEPT = 0.01
"""The smallest share of known images that a threshold may keep."""


def calibrate(
    model: Model | str | Path,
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

    `data` are known images, labelled or not; those that the model trained on are left out. Without
    any, the scores that the model holds are used."""
    if (outliers is None) != (accept is None) or (keep is not None and accept is not None):
        raise OvnniError("Give either a share to keep, or outliers and a share of them to accept.")
    if data is None and keep is None and accept is None:
        raise OvnniError("Give known images, a share to keep, or outliers and a share to accept.")
    if out is not None:
        Output(out, MODEL)  # A refusal comes before the images are scored.
    model, progress = as_model(model), progress or Progress()
    keep = model.keep if keep is None else keep
    check_number("The share to keep", keep, minimum=LEAST_KEPT, below=1)
    if accept is not None:
        check_number("The share to accept", accept, minimum=0.001, below=1)
    if (data is not None or outliers is not None) and model.training_images is None:
        progress.note(CANNOT_CHECK)

    provenance = {k: v for k, v in model.provenance.items() if k != "threshold_used_outliers"}
    model = replace(model, provenance=provenance)
    with float_settings():
        if data is not None:
            model = _on_known_images(model, data, classes, keep, progress)
        elif outliers is None:
            model = replace(model, calibration=model.calibration.keeping(keep))
            _note_if_extrapolated(model, progress)
        if outliers is not None and accept is not None:
            model = _aimed_at_outliers(model, Path(outliers).expanduser(), accept, progress)
    if out is not None:
        model.save(out)
    return model


def _on_known_images(
    model: Model, data: Corpus | str | Path, classes: Any, keep: float, progress: Progress
) -> Model:
    corpus, is_labelled = _read_known(model, data, classes)
    images = _of_known_classes(model, corpus, _calibration_split(model, corpus))
    try:
        plan = _new_images(model, corpus, images, is_labelled)
    except AllSeenError as error:
        held_back = model.calibration_images
        if not held_back or not held_back.contains(error.images.identities).all():
            raise
        progress.note(
            f"The model trained on all {len(error.images):,} images, so they are left out. Its "
            "threshold comes from the scores that it holds, each from a fit without that image."
        )
        return replace(model, calibration=model.calibration.keeping(keep))
    progress.data_understood(plan)
    known = plan.calibration
    _check_enough(model, known, keep)

    scored = _scored(model, known, progress)
    if not model.task.has_masks:
        is_stranger = model.calibration.strangers_among(scored.scores.certainty.numpy())
        if is_labelled:  # An image that the model labels rightly is more likely just a hard one.
            is_stranger &= (scored.scores.log_scores.argmax(1) != scored.labels).numpy()
        if is_stranger.any():
            names = [str(source) for source in known.where(is_stranger).sources]
            progress.note(
                f"{len(names):,} images are unlike both the training images and the others here, "
                f"so they do not set the threshold:\n{bullets(names)}"
            )
            known, scored = known.where(~is_stranger), scored.where(~is_stranger)
            _check_enough(model, known, keep)
        _note_if_many_are_rejected(model, known, scored, progress)
    return replace(
        model,
        calibration=calibration_from(scored, plan, keep, is_labelled=is_labelled),
        calibration_images=known.image_set | model.calibration_images,
    )


def _note_if_extrapolated(model: Model, progress: Progress) -> None:
    certainties, needed = model.calibration.certainties, images_to_promise(model.keep)
    if certainties is not None and len(certainties) < needed:
        progress.note(
            f"To promise {model.keep:.1%} takes {needed:,} images, and the model holds the scores "
            f"of {len(certainties):,}. So this threshold is extrapolated, and may accept anything."
        )


def _note_if_many_are_rejected(
    model: Model, known: Split, scored: HeldBackScores, progress: Progress
) -> None:
    """That may be drift, which is what new images are for, or unknowns that passed for known."""
    certainty, aim = scored.scores.certainty, 1 - model.keep
    rejected, expected = int((certainty < model.threshold).sum()), aim * len(known)
    if rejected > expected + 2 * (expected * model.keep) ** 0.5:
        lowest = [str(known.sources[index]) for index in certainty.argsort()[:rejected].tolist()]
        progress.note(
            f"The old threshold rejects {rejected:,} of these {len(known):,} images, where about "
            f"{expected:.0f} were expected. The new one takes them for known. If any is not, "
            f"remove it and calibrate again. The lowest first:\n{bullets(lowest, 15)}"
        )


def _read_known(model: Model, data: Corpus | str | Path, classes: Any) -> tuple[Corpus, bool]:
    """And whether it has labels."""
    if isinstance(data, Corpus):
        return replace(data, findings=data.findings.copy()), True
    root = Path(data).expanduser()
    if model.task.has_masks or names_a_class(root, model.classes):
        with suppress(NoMasksError):
            corpus = read_labelled(root, None, model.task, model.provenance, classes, model.classes)
            return corpus, True
    return read_unlabelled(root, model.classes[0], model.provenance), False


def _calibration_split(model: Model, corpus: Corpus) -> Split:
    """A test split is left for testing, unless there is nothing else."""
    if corpus.validation:
        corpus.findings.notes.append("Only the validation split is used.")
        return corpus.validation
    if not corpus.train or not corpus.test:
        return corpus.test or corpus.train
    if model.training_images is None:
        raise OvnniError(
            f"{corpus.name} has a training and a test split, and ovnni cannot check which of them "
            "this older model trained on. Give the folder of one that it has not seen."
        )
    corpus.findings.notes.append("The test split is left for testing.")
    return corpus.train


def _of_known_classes(model: Model, corpus: Corpus, images: Split) -> Split:
    is_known = torch.tensor(labels_of(corpus.classes, model.classes)) != OUTLIER
    if not is_known.any():
        raise OvnniError(
            f"None of these classes is one of the model's: {', '.join(model.classes)}."
        )
    if images.has_masks or is_known.all():
        return images
    lacking = ", ".join(compress(corpus.classes, ~is_known))
    corpus.findings.notes.append(f"The model lacks these classes, so they are left out: {lacking}.")
    return images.where(is_known[images.strata])


def _new_images(model: Model, corpus: Corpus, images: Split, is_labelled: bool) -> DataPlan:
    """A plan that calibrates on those that did not train the model."""
    seen = {"trained the model": model.training_images} if model.training_images else {}
    corpus = replace(corpus, outliers={})
    plan = scoring_plan(corpus, images, model.classes, model.reading, seen)
    new, census = plan.test, plan.census if is_labelled else None
    if model.task.has_masks and not is_labelled:  # Masks that make every pixel count.
        new = replace(new, labels=new.strata[:, None, None])
    census = census and replace(census, counts={"calibration": census.counts["test"]})
    nothing = new.emptied()
    return replace(plan, train=nothing, calibration=new, test=nothing, census=census)


def _check_enough(model: Model, known: Split, keep: float) -> None:
    needed = model.task.fewest_calibration_images(keep)
    if (count := len(set(known.identities))) < needed:
        raise OvnniError(
            f"A threshold that keeps {keep:.1%} takes at least {needed} known images that are new "
            f"to the model, and these are {count}. Give more."
        )


def _scored(model: Model, split: Split, progress: Progress) -> HeldBackScores:
    runner, rules = Runner(model.module.device, progress=progress), {model.method: model.rule}
    return score_rules(rules, split, model.preprocessing, runner, at_input_size=True)[model.method]


def _aimed_at_outliers(model: Model, folder: Path, accept: float, progress: Progress) -> Model:
    corpus = read_unlabelled(folder, model.classes[0], model.provenance)
    plan = _new_images(model, corpus, _calibration_split(model, corpus), is_labelled=False)
    progress.data_understood(plan)
    count, needed = len(plan.calibration), model.task.fewest_calibration_images(1 - accept)
    if count < needed:
        raise OvnniError(
            f"A threshold that accepts {accept:.1%} takes at least {needed} unknown images, and "
            f"{folder} has {count}. Give more, or accept a larger share."
        )
    scored = _scored(model, plan.calibration, progress)
    doubts = scored._replace(scores=Scores(scored.scores.log_scores, -scored.scores.certainty))
    threshold = -calibration_from(doubts, plan, 1 - accept, is_labelled=False).threshold

    known = model.calibration.certainties
    keep = model.keep if known is None else float((known >= threshold).mean())
    if threshold == inf or (known is not None and keep <= max(accept, LEAST_KEPT)):
        raise OvnniError(
            f"A threshold that accepts only {accept:.1%} of the {count:,} images in {folder} would "
            f"keep {0 if known is None else keep:.1%} of known images, which is no better than "
            "chance. Check that none of them is of a known class, and give more of them, accept a "
            "larger share, or train with them as a class."
        )
    used = f"{corpus.name} ({count:,} images, {accept:.1%} to be accepted)"
    return replace(
        model,
        calibration=replace(model.calibration, threshold=threshold, keep=keep),
        calibration_images=plan.calibration.image_set | model.calibration_images,
        provenance={**model.provenance, "threshold_used_outliers": used},
    )
