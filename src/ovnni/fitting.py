"""From trained members to predictors that have no threshold yet."""

from collections.abc import Collection, Mapping

import torch

from ovnni.errors import OvnniError
from ovnni.inference.description import Builder, Describer
from ovnni.methods import Method, Setup
from ovnni.methods.reader import Reader
from ovnni.predictors.calibration import fit_confidence_map, fit_temperature
from ovnni.predictors.predictor import Predictor
from ovnni.predictors.rule import Rule
from ovnni.runner import Runner
from ovnni.seeds import generator

SCALED = "_scaled"


@torch.no_grad()
def fit(
    methods: Mapping[str, Method],
    setup: Setup,
    runner: Runner,
    temperature_scaling: Collection[str] = (),
) -> dict[str, Predictor]:
    """The methods' members must be in the runner's store. Those named in `temperature_scaling`
    also give a predictor `<name>_scaled`."""
    benchmark = setup.benchmark
    reader = Reader(benchmark.train, benchmark.validation, benchmark.preprocessing, runner)
    rules = {}
    for name, method in methods.items():
        networks = [runner.network(member) for member in method.members(setup)]
        rule = method.rule(networks, setup, reader).to(runner.device).eval()
        rules[name] = _as_saved(rule, name, reader)
    return {
        name: Predictor(
            rule,
            benchmark.preprocessing,
            benchmark.classes,
            method=name,
            is_segmentation=benchmark.is_segmentation,
        )
        for name, rule in _with_confidences(rules, reader, temperature_scaling).items()
    }


def _with_confidences(
    rules: Mapping[str, Rule], reader: Reader, temperature_scaling: Collection[str]
) -> dict[str, Rule]:
    validated = reader.on_validation(
        {
            n: rule
            for n, rule in rules.items()
            if rule.needs_confidence_map or n in temperature_scaling
        }
    )
    finished = {}
    for name, rule in rules.items():
        finished[name] = rule
        if name in validated:
            scores, labels = validated[name]
            if rule.needs_confidence_map:
                finished[name] = rescaled = fit_confidence_map(rule, scores, labels)
                scores = rescaled.rescale(scores)
            if name in temperature_scaling:
                finished[name + SCALED] = fit_temperature(finished[name], scores, labels)
    return finished


def _as_saved(rule: Rule, method: str, reader: Reader) -> Rule:
    """A rule from outside ovnni is made again from its description, so that what is evaluated is
    what will be saved. If that changes its answers, something of it would have been lost."""
    describer = Describer()
    described = describer.describe(rule)
    if not describer.outside_rules:
        return rule
    architectures = [network.blueprint.architecture for network in describer.networks]
    factories = {each.name: each.factory for each in architectures if each.factory}
    builder = Builder(describer.tensors, {**describer.outside_rules, **factories})
    for network in describer.network_descriptions:
        builder.add_network(network)
    reloaded = builder.make(described).to(reader.device).eval()

    noise = torch.rand(2, *reader.preprocessing.shape, generator=generator("probe"))
    inputs = reader.preprocessing.normalise(noise.to(reader.device))
    advice = "Keep all that it learns in its arguments, or in tensors and numbers of its own."
    expected = rule(inputs)
    try:
        torch.testing.assert_close(reloaded(inputs), expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    except Exception as error:
        raise OvnniError(
            f"The rule of {method} would answer differently once saved. {advice}"
        ) from error
    builder.networks = describer.networks  # The shared ones, whose passes are remembered.
    return builder.make(described).to(reader.device).eval()
