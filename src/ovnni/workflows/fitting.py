"""From trained members to predictors that have no threshold yet."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from ovnni.core.prediction import Scores
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.methods.adjustments import fit_class_levels, fit_confidence_map, fit_temperature
from ovnni.methods.reader import Reader
from ovnni.methods.rule import Rule
from ovnni.model.calibration import with_certainties, with_standings
from ovnni.model.predictor import Predictor
from ovnni.model.round_trip import as_saved

SCALED = "_scaled"
HeldBack = dict[str, tuple[Scores, Tensor]]
"""Each method's scores on known data that it was not fitted on, and the labels."""


@torch.no_grad()
def fit(
    methods: Mapping[str, Method],
    setup: Setup,
    runner: Runner,
    temperature_scaling: Collection[str] = (),
) -> dict[str, Predictor]:
    """The methods' members must be in the runner's store. Those named in `temperature_scaling`
    also give a predictor `<name>_scaled`. If the setup has folds, each predictor holds its
    certainties on them, from which `with_threshold` can choose."""
    benchmark, reader = setup.benchmark, _reader(setup, runner)
    rules = _rules(methods, setup, reader)
    if setup.folds:
        held_back = _on_folds(methods, rules, setup, runner)
    else:
        adjusted = [n for n in rules if rules[n].needs_confidence_map or n in temperature_scaling]
        held_back = reader.on_validation({name: rules[name] for name in adjusted})

    predictors = {}
    for method, rule in rules.items():
        finished: Mapping[str, tuple[Rule, Scores | None]] = {method: (rule, None)}
        if method in held_back:
            finished = _finished(method, rule, *held_back[method], method in temperature_scaling)
        for name, (final_rule, scores) in finished.items():
            predictors[name] = Predictor(
                final_rule.to(runner.device),
                benchmark.preprocessing,
                benchmark.classes,
                method=name,
                is_segmentation=benchmark.is_segmentation,
                provenance=benchmark.census.provenance if benchmark.census else None,
            )
            if setup.folds and scores:
                predictor = with_certainties(predictors[name], scores.certainty, _groups(setup))
                predictors[name] = with_standings(predictor, scores, held_back[method][1])
    return predictors


def _reader(setup: Setup, runner: Runner) -> Reader:
    benchmark = setup.benchmark
    return Reader(benchmark.train, benchmark.validation, benchmark.preprocessing, runner)


def _rules(methods: Mapping[str, Method], setup: Setup, reader: Reader) -> dict[str, Rule]:
    rules = {}
    for name, method in methods.items():
        networks = [reader.runner.network(member) for member in method.members(setup)]
        rule = method.rule(networks, setup, reader).to(reader.device).eval()
        rules[name] = as_saved(rule, name, reader.preprocessing, reader.device)
    return rules


def _on_folds(
    methods: Mapping[str, Method], rules: Mapping[str, Rule], setup: Setup, runner: Runner
) -> HeldBack:
    by_fold = []
    for fold in setup.folds:
        reader = _reader(fold, runner)
        is_same_fit = fold.benchmark.train is setup.benchmark.train
        fold_rules = rules if is_same_fit else _rules(methods, fold, reader)
        for name, rule in rules.items():
            for attribute in rule.same_in_folds:
                setattr(fold_rules[name], attribute, getattr(rule, attribute))
        by_fold.append(reader.on_validation(fold_rules, at_input_size=True))
    joined = {}
    for name in methods:
        scores, labels = zip(*(each[name] for each in by_fold), strict=True)
        joined[name] = Scores(*map(torch.cat, zip(*scores, strict=True))), torch.cat(labels)
    return joined


def _groups(setup: Setup) -> int | None:
    """How many independent images the folds' scores stand for. Pixels are not counted."""
    if setup.benchmark.is_segmentation:
        return None
    return sum(len(fold.benchmark.validation.group_numbers.unique()) for fold in setup.folds)


def _finished(
    name: str, rule: Rule, scores: Scores, labels: Tensor, is_tempered: bool
) -> dict[str, tuple[Rule, Scores]]:
    """The rule with its confidence, and its scores then."""
    needs_confidence_map = rule.needs_confidence_map
    if rule.levels_classes and (levelled := fit_class_levels(rule, scores, labels)):
        rule, scores = levelled, levelled.adjust(scores)
    if needs_confidence_map:
        rescaled = fit_confidence_map(rule, scores, labels)
        rule, scores = rescaled, rescaled.adjust(scores)
    finished = {name: (rule, scores)}
    if is_tempered:
        tempered = fit_temperature(rule, scores, labels)
        finished[name + SCALED] = tempered, tempered.adjust(scores)
    return finished
