"""Makes sure that a rule from outside ovnni is evaluated as it will be saved."""

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.seeds import generator
from ovnni.methods.rule import Rule
from ovnni.model.description import Builder, Describer


def as_saved(rule: Rule, method: str, preprocessing: Preprocessing, device: torch.device) -> Rule:
    """The rule made again from its description. If that changes its answers, something of it would
    have been lost."""
    describer = Describer()
    described = describer.describe(rule)
    if not describer.outside_rules:
        return rule
    architectures = [network.blueprint.architecture for network in describer.networks]
    factories = {kind.name: kind.factory for kind in architectures if kind.factory}
    builder = Builder(describer.tensors, {**describer.outside_rules, **factories})
    for network in describer.network_descriptions:
        builder.add_network(network)
    reloaded = builder.make(described).to(device).eval()

    noise = torch.rand(2, *preprocessing.shape, generator=generator("probe"))
    inputs = preprocessing.normalise(noise.to(device))
    expected = rule(inputs)
    try:
        torch.testing.assert_close(reloaded(inputs), expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    except Exception as error:
        raise OvnniError(
            f"The rule of {method} would answer differently once saved. Keep all that it learns in "
            "its arguments, or in tensors and numbers of its own."
        ) from error
    builder.networks = describer.networks  # The shared ones, whose passes are remembered.
    return builder.make(described).to(device).eval()
