"""Makes sure that code from outside ovnni answers in a saved model as it did when it was scored."""

from collections.abc import Mapping
from typing import Any

import torch

from ovnni.core.errors import OvnniError
from ovnni.core.loaded_code import code_digests
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.seeds import generator, seeded
from ovnni.methods.rule import Rule
from ovnni.model.backends.graphs import on_cpu
from ovnni.model.description import Builder, Describer
from ovnni.networks.encoder import in_float32

PROBES = 4
PROBED_VALUES = 64


def as_saved(rule: Rule, method: str, preprocessing: Preprocessing, device: torch.device) -> Rule:
    """The rule made again from its description. If that changes its answers, something of it would
    have been lost."""
    describer = Describer()
    described = describer.describe(rule)
    if not describer.outside_rules:
        return rule
    builder = Builder(describer.tensors, describer.code)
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


def record_of_code(
    code: Mapping[str, Any], rule: Rule, preprocessing: Preprocessing
) -> dict[str, Any]:
    return {"digests": code_digests(*code.values()), "answers": _answers(rule, preprocessing)}


def check_code(
    record: Mapping[str, Any], code: Mapping[str, Any], rule: Rule, preprocessing: Preprocessing
) -> None:
    """Edited code may serve, as long as the answers are those that the threshold was set on."""
    digests = code_digests(*code.values())
    if digests == record["digests"]:
        return
    now, then = torch.tensor(_answers(rule, preprocessing)), torch.tensor(record["answers"])
    if now.shape != then.shape or not now.allclose(then, rtol=2e-3, atol=2e-3):
        changed = [
            name for name, digest in digests.items() if record["digests"].get(name) != digest
        ]
        raise OvnniError(
            f"This model's code has changed since it was saved ({', '.join(changed)}), and so have "
            "its answers, which voids its threshold. Go back to that code, or train it again."
        )


@torch.no_grad()
def _answers(rule: Rule, preprocessing: Preprocessing) -> list[float]:
    """Some of its scores for noise, from faint to strong."""
    noise = torch.rand(PROBES, *preprocessing.shape, generator=generator("probe"))
    strengths = torch.linspace(0.1, 1, PROBES)[:, None, None, None]
    rule = on_cpu(rule)
    with seeded("probe"), in_float32(rule):
        scores = rule(preprocessing.normalise(noise * strengths))
    thinned = [part.flatten()[:: 1 + part.numel() // PROBED_VALUES] for part in scores]
    return torch.cat(thinned).nan_to_num().tolist()
