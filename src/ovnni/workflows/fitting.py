"""From trained members to calibrated models: fit, score the held-back images, and calibrate."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

import torch

from ovnni.core.image_set import ImageSet
from ovnni.core.prediction_sets import true_class_scores
from ovnni.data.plan import DataPlan, TrainingData
from ovnni.data.splits.folds import Fits
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.methods.adjustments import adjusted_scores, fit_confidence_map, fit_temperature
from ovnni.methods.reader import Reader
from ovnni.methods.rule import Rule
from ovnni.methods.scoring import HeldBackScores, score_rules
from ovnni.model.calibration import Calibration
from ovnni.model.model import Model
from ovnni.model.round_trip import as_saved
from ovnni.workflows.preparation import PlannedMethod

SCALED = "_scaled"


class FoldScores(NamedTuple):
    """One method's, joined over its folds."""

    validation: HeldBackScores | None
    """Only where a confidence is to be fitted."""
    calibration: HeldBackScores


@torch.no_grad()
def make_models(
    planned: Mapping[str, PlannedMethod],
    plan: DataPlan,
    runner: Runner,
    keep: float,
    temperature_scaling: Collection[str] = (),
) -> dict[str, Model]:
    """The members must be in the runner's store. A method named in `temperature_scaling` also gives
    a model `<name>_scaled`."""
    rules = fit({name: (m.method, m.setup) for name, m in planned.items()}, runner)
    scores = score_held_back(planned, rules, runner, temperature_scaling)
    seen_by, models = cache(_seen_by), {}
    for method, rule in rules.items():
        validation, held_back = scores[method]
        training_images, calibration_images = seen_by(planned[method].fits)
        variants = _with_confidence(method, rule, validation, method in temperature_scaling)
        for name, final in variants.items():
            final_scores = held_back._replace(scores=adjusted_scores(final, rule, held_back.scores))
            models[name] = Model(
                method=name,
                task=plan.task,
                classes=plan.classes,
                preprocessing=plan.preprocessing,
                weights=final,
                calibration=calibration_from(final_scores, plan, keep),
                training_images=training_images,
                calibration_images=calibration_images,
                provenance=plan.provenance,
            )
        for final in variants.values():
            final.to(runner.device)
    return models


def fit(methods: Mapping[str, tuple[Method, Setup]], runner: Runner) -> dict[str, Rule]:
    """Each method's rule, as it would come back from being saved."""

    @cache
    def reader_of(data: TrainingData) -> Reader:
        return Reader(data.train, data.validation, data.preprocessing, runner)

    rules = {}
    for name, (method, setup) in methods.items():
        networks = [runner.network(member) for member in method.members(setup)]
        rule = method.rule(networks, setup, reader_of(setup.data)).to(runner.device).eval()
        rules[name] = as_saved(rule, name, setup.data.preprocessing, runner.device)
    return rules


def score_held_back(
    planned: Mapping[str, PlannedMethod],
    rules: Mapping[str, Rule],
    runner: Runner,
    temperature_scaling: Collection[str] = (),
) -> dict[str, FoldScores]:
    """`rules` are the final ones, which stand in for a fold that trains on the same images."""
    on_validation, on_calibration = defaultdict(list), defaultdict(list)
    for fits in dict.fromkeys(method.fits for method in planned.values()):
        methods = {name: method for name, method in planned.items() if method.fits is fits}
        for fold in fits.folds:
            data, of_fold = fold.data, {name: rules[name] for name in methods}
            if data.train is not fits.final.train:
                of_fold = fit({n: (m.method, m.setup_of(fold)) for n, m in methods.items()}, runner)
                for name, rule in of_fold.items():
                    rule.take_scale_of(rules[name])
            calibration = score_rules(
                of_fold, fold.calibration, data.preprocessing, runner, at_input_size=True
            )
            validation = calibration
            if data.validation is not fold.calibration:
                adjusted = {
                    name: rule
                    for name, rule in of_fold.items()
                    if rule.needs_confidence_map or name in temperature_scaling
                }
                validation = score_rules(adjusted, data.validation, data.preprocessing, runner)
            for name, scores in calibration.items():
                on_calibration[name].append(scores)
            for name, scores in validation.items():
                on_validation[name].append(scores)
    return {
        name: FoldScores(
            HeldBackScores.joined(on_validation[name]) if name in on_validation else None,
            HeldBackScores.joined(on_calibration[name]),
        )
        for name in planned
    }


def calibration_from(
    held_back: HeldBackScores, plan: DataPlan, keep: float, *, is_labelled: bool = True
) -> Calibration:
    """Pixels are not counted in groups, and have no prediction sets."""
    log_scores, certainty = (tensor.numpy() for tensor in held_back.scores)
    groups, conformal_scores = None, None
    if not plan.task.has_masks and plan.policy.groups_related_images:
        groups = held_back.groups.numpy()
    if not plan.task.has_masks and is_labelled:
        conformal_scores = true_class_scores(log_scores, certainty, held_back.labels.numpy())
    return Calibration.of(certainty, keep, groups=groups, conformal_scores=conformal_scores)


def _with_confidence(
    name: str, rule: Rule, validation: HeldBackScores | None, is_tempered: bool
) -> dict[str, Rule]:
    """The rule with its class levels and its confidence map, and once more with a temperature."""
    if not validation:
        return {name: rule}
    scores, labels, _ = validation
    final = rule.with_class_levels(scores, labels)
    if rule.needs_confidence_map:
        final = fit_confidence_map(final, adjusted_scores(final, rule, scores), labels)
    if not is_tempered:
        return {name: final}
    tempered = fit_temperature(final, adjusted_scores(final, rule, scores), labels)
    return {name: final, name + SCALED: tempered}


def _seen_by(fits: Fits) -> tuple[ImageSet, ImageSet]:
    """The images that train the final model, and those behind its confidence and threshold."""
    held_back = [split for fold in fits.folds for split in (fold.data.validation, fold.calibration)]
    return fits.final.train.image_set, reduce(or_, (split.image_set for split in held_back))
