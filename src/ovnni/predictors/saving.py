"""A model folder: `model.json` and `weights.safetensors`. Loading runs no code from it."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ovnni.errors import OvnniError
from ovnni.files import atomic_write, digest_tensors, read_versioned_json, storable, write_json
from ovnni.member import Architecture, Blueprint
from ovnni.networks.factory import build, import_path, is_users
from ovnni.networks.network import Network
from ovnni.predictors.confidnet import ConfidNet
from ovnni.predictors.disagreement import Entropy
from ovnni.predictors.distances import Mahalanobis, NearestNeighbours
from ovnni.predictors.ensemble import Ensemble
from ovnni.predictors.fast_ovnni import FastOvnni
from ovnni.predictors.logit_scores import Energy, MaxLogit
from ovnni.predictors.mc_dropout import McDropout
from ovnni.predictors.ocsvm import OneClassSvm
from ovnni.predictors.odin import Odin
from ovnni.predictors.ovnni import OneVsAll, Ovnni
from ovnni.predictors.predictor import Predictor
from ovnni.predictors.rescaling import Rescaled, Tempered
from ovnni.predictors.rule import Rule
from ovnni.preprocessing import Preprocessing
from ovnni.seeds import seeded

MODEL_FORMAT = 1
RULES: dict[str, type[Rule]] = {
    "confidnet": ConfidNet,
    "energy": Energy,
    "ensemble": Ensemble,
    "entropy": Entropy,
    "fast_ovnni": FastOvnni,
    "mahalanobis": Mahalanobis,
    "max_logit": MaxLogit,
    "mc_dropout": McDropout,
    "nearest_neighbours": NearestNeighbours,
    "ocsvm": OneClassSvm,
    "odin": Odin,
    "one_vs_all": OneVsAll,
    "ovnni": Ovnni,
    "rescaled": Rescaled,
    "tempered": Tempered,
}
Code = Mapping[str, Callable[..., nn.Module]]


def save(predictor: Predictor, folder: Path) -> None:
    writer = _Writer()
    rule = writer.describe(predictor.rule)
    tensors = storable(writer.tensors)
    with atomic_write(folder / "weights.safetensors") as file:
        file.write(safetensors.torch.save(tensors))
    description = {
        "format_version": MODEL_FORMAT,
        "method": predictor.method,
        "classes": predictor.classes,
        "is_segmentation": predictor.is_segmentation,
        "preprocessing": vars(predictor.preprocessing),
        "threshold": None if predictor.threshold == -inf else predictor.threshold,
        "keep": predictor.keep,
        "weights_digest": digest_tensors(tensors),
        "rule": rule,
        "networks": writer.descriptions,
    }
    write_json(folder / "model.json", description)


def load(folder: str | Path, *, code: Code | None = None, allow_imports: bool = False) -> Predictor:
    """A model that uses networks or rules from outside ovnni names them as `module:name`. Either
    hand each over in `code`, under that name, or trust the file with `allow_imports`."""
    folder = Path(folder).expanduser()
    if not (folder / "model.json").is_file():
        inside = sorted(path.parent for path in folder.glob("**/models/*/model.json"))[:10]
        hint = f" Choose one of: {', '.join(map(str, inside))}." if inside else ""
        raise OvnniError(f"{folder} is not a model folder: it has no model.json.{hint}")
    saved = read_versioned_json(folder / "model.json", MODEL_FORMAT)
    try:
        tensors = safetensors.torch.load((folder / "weights.safetensors").read_bytes())
        if digest_tensors(tensors) != saved["weights_digest"]:
            raise ValueError("weights.safetensors is not the one that model.json was saved with")
        reader = _Reader(tensors, code or {}, allow_imports)
        for network in saved["networks"]:
            reader.add_network(network)
        settings: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved["preprocessing"].items()
        }
        predictor = Predictor(
            reader.make(saved["rule"]),
            Preprocessing(**settings),
            saved["classes"],
            method=saved["method"],
            is_segmentation=saved["is_segmentation"],
            threshold=-inf if saved["threshold"] is None else saved["threshold"],
            keep=saved["keep"],
        )
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise OvnniError(f"The model in {folder} cannot be loaded: {error}") from error
    return predictor.requires_grad_(False)


@dataclass
class _Writer:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    descriptions: list[dict[str, Any]] = field(default_factory=list)
    places: dict[Network, int] = field(default_factory=dict)

    def describe(self, value: Any) -> Any:
        if isinstance(value, Network):
            return {"network": self._place(value)}
        if isinstance(value, Rule):
            kind = type(value)
            name = next((name for name in RULES if RULES[name] is kind), import_path(kind))
            names = inspect.signature(kind).parameters
            return {"rule": name, "arguments": {n: self.describe(getattr(value, n)) for n in names}}
        if isinstance(value, Tensor):
            self.tensors[key := f"tensor{len(self.tensors)}"] = value
            return {"tensor": key}
        if isinstance(value, nn.ModuleList | list | tuple):
            return [self.describe(each) for each in value]
        if value is None or isinstance(value, int | float | str):
            return value
        raise OvnniError(f"A rule's argument of type {type(value).__name__} cannot be saved.")

    def _place(self, network: Network) -> int:
        if network not in self.places:
            trunk = self._place(network.trunk) if network.trunk else None
            place = self.places[network] = len(self.descriptions)
            blueprint = network.blueprint
            self.descriptions.append(
                {
                    "name": network.name,
                    "architecture": blueprint.architecture.name,
                    "options": dict(blueprint.architecture.options),
                    "input_shape": blueprint.input_shape,
                    "outputs": blueprint.outputs,
                    "trunk": trunk,
                }
            )
            self.tensors |= {f"{place}/{k}": v for k, v in network.body.state_dict().items()}
        return self.places[network]


@dataclass
class _Reader:
    tensors: dict[str, Tensor]
    code: Code
    allow_imports: bool
    networks: list[Network] = field(default_factory=list)

    def add_network(self, saved: dict[str, Any]) -> None:
        name = str(saved["architecture"])
        factory = self._outside(name) if is_users(Architecture(name)) else None
        architecture = Architecture(name, saved["options"], factory)
        blueprint = Blueprint(architecture, tuple(saved["input_shape"]), saved["outputs"])
        with seeded():
            body = build(blueprint)
        prefix = f"{len(self.networks)}/"
        body.load_state_dict(
            {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}
        )
        trunk = None if saved["trunk"] is None else self.networks[saved["trunk"]]
        self.networks.append(Network(saved["name"], blueprint, body, trunk))

    def make(self, saved: Any) -> Any:
        match saved:
            case {"network": place}:
                return self.networks[place]
            case {"tensor": key}:
                return self.tensors[key]
            case {"rule": name, "arguments": arguments}:
                kind = RULES.get(name) or self._outside(name)
                return kind(**{key: self.make(value) for key, value in arguments.items()})
            case list():
                return [self.make(each) for each in saved]
            case _:
                return saved

    def _outside(self, name: str) -> Callable[..., nn.Module]:
        if name in self.code:
            return self.code[name]
        if not self.allow_imports:
            raise OvnniError(
                f"This model needs the code '{name}', which is not part of ovnni. Pass it as "
                f"code={{'{name}': ...}}, or if you trust the model, allow the import "
                "(allow_imports=True, or --allow-imports)."
            )
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise OvnniError(f"Cannot import '{name}', which this model needs: {error}") from error
