"""The two graphs that `predict` runs for a classifier on a trunk, both traced from the predictor.

They are apart because the trunk may run in bf16, and distances must not.
"""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib.metadata import version
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.core.preprocessing import Preprocessing
from ovnni.methods.rule import Rule
from ovnni.model.folders import TRUNK_WEIGHTS
from ovnni.model.predictor import Predictor
from ovnni.networks.network import Memo, Network, Outputs, network_uses, remembering

Module = TypeVar("Module", bound=nn.Module)


def on_cpu(module: Module) -> Module:
    """A copy, if it is elsewhere. Graphs run on a CPU, and a GPU's kernels must not shape them."""
    is_there = all(tensor.is_cpu for tensor in module.state_dict().values())
    return module if is_there else deepcopy(module).cpu()


def traced(
    module: nn.Module, example: Tensor, names: Sequence[str], method: str, **options: Any
) -> Any:
    """An ONNX program whose input has the first of `names`, and whose outputs the others."""
    for rule in module.modules():
        if isinstance(rule, Rule) and rule.why_not_exportable:
            raise OvnniError(f"{method} cannot be exported: {rule.why_not_exportable}.")
    try:
        return torch.onnx.export(
            module.eval(),
            (example,),
            input_names=names[:1],
            output_names=names[1:],
            dynamo=True,
            verbose=False,
            **options,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise OvnniError(f"{method} cannot be exported: {cause}") from error


def fast_trunk(predictor: Predictor) -> Network | None:
    """The one encoder that all of a classifier's networks stand on, if it may run in bf16."""
    roots = [network for network in network_uses([predictor]) if not network.trunk]
    rules = [rule for rule in predictor.modules() if isinstance(rule, Rule)]
    if len(roots) != 1 or any(rule.reads_pixels for rule in rules):
        return None
    return roots[0] if getattr(roots[0].body, "mixed_precision", False) else None


class _Trunk(nn.Module):
    def __init__(self, body: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.body, self.preprocessing = body, preprocessing

    def forward(self, images: Tensor) -> Tensor:
        return self.body(self.preprocessing.normalise(images))


class _Scoring(nn.Module):
    def __init__(self, rule: Rule, trunk: Network) -> None:
        super().__init__()
        self.rule, self.trunks = rule, [trunk]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        memo = Memo(
            features, network_uses([self.rule]), {self.trunks[0]: Outputs.of_encoder(features)}
        )
        with remembering(memo):
            log_scores, certainty = self.rule(features)
        return log_scores, certainty, self.rule.confidence(certainty)


def trunk_graph_key(trunk: Network, preprocessing: Preprocessing) -> str:
    """The graph holds no weights, so it is the same for every training of one architecture."""
    options = dict(trunk.blueprint.architecture.options)
    return digest(
        options, preprocessing.description, [version(p) for p in ("ovnni", "timm", "torch")]
    )


def trunk_graph(trunk: Network, preprocessing: Preprocessing, weights_file: bytes) -> bytes:
    """`weights_file` is the content of the safetensors file that the graph will read."""
    import onnx_ir

    example = torch.zeros(1, *preprocessing.shape)
    program = traced(
        _Trunk(on_cpu(trunk.body), preprocessing),
        example,
        ["images", "features"],
        trunk.name,
        optimize=False,
    )
    start = 8 + int.from_bytes(weights_file[:8], "little")
    header: Mapping[str, Any] = json.loads(weights_file[8:start])
    for name, value in program.model.graph.initializers.items():
        if entry := header.get(name.removeprefix("body.")):
            first, last = entry["data_offsets"]
            value.const_value = onnx_ir.ExternalTensor(
                TRUNK_WEIGHTS,
                start + first,
                last - first,
                value.dtype,
                shape=value.shape,
                name=name,
            )
    return _serialised(program)


def scoring_graph(predictor: Predictor, method: str) -> bytes:
    predictor = on_cpu(predictor)
    trunk = fast_trunk(predictor)
    assert trunk
    features = trunk.body(torch.zeros(1, *predictor.preprocessing.shape))
    names = ["features", "log_scores", "certainty", "confidence"]
    return _serialised(
        traced(_Scoring(predictor.rule, trunk), features, names, method, optimize=False)
    )


def _serialised(program: Any) -> bytes:
    without_origins(program)
    return program.model_proto.SerializeToString()


def without_origins(program: Any) -> None:
    """The exporter notes each node's stack trace, with the paths of this machine."""
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
