"""A model folder: `model.json` and `weights.safetensors`. Loading runs no code from it."""

from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from ovnni.errors import OvnniError
from ovnni.files import atomic_write, digest_tensors, read_versioned_json, storable, write_json
from ovnni.inference.description import Builder, Code, Describer
from ovnni.predictors.predictor import Predictor
from ovnni.preprocessing import Preprocessing

MODEL_FORMAT = 2
"""Version 2 only adds to version 1, whose readers would have ignored the additions."""


def save(predictor: Predictor, folder: Path) -> None:
    describer = Describer()
    rule = describer.describe(predictor.rule)
    certainties = describer.describe(predictor.calibration_certainties)
    tensors = storable(describer.tensors)
    with atomic_write(folder / "weights.safetensors") as file:
        file.write(safetensors.torch.save(tensors))
    description = {
        "format_version": MODEL_FORMAT,
        "method": predictor.method,
        "classes": predictor.classes,
        "is_segmentation": predictor.is_segmentation,
        "preprocessing": predictor.preprocessing.description,
        "threshold": None if predictor.threshold == -inf else predictor.threshold,
        "keep": predictor.keep,
        "calibration_certainties": certainties,
        "calibration_groups": predictor.calibration_groups,
        "weights_digest": digest_tensors(tensors),
        "rule": rule,
        "networks": describer.network_descriptions,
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
        settings: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved["preprocessing"].items()
        }
        preprocessing = Preprocessing(**settings)
        _check_fit(saved["networks"], preprocessing, saved["classes"])
        builder = Builder(tensors, code or {}, allow_imports)
        for network in saved["networks"]:
            builder.add_network(network)
        predictor = Predictor(
            builder.make(saved["rule"]),
            preprocessing,
            saved["classes"],
            method=saved["method"],
            is_segmentation=saved["is_segmentation"],
            threshold=-inf if saved["threshold"] is None else saved["threshold"],
            keep=saved["keep"],
            calibration_certainties=builder.make(saved.get("calibration_certainties")),
            calibration_groups=saved.get("calibration_groups"),
        )
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise OvnniError(f"The model in {folder} cannot be loaded: {error}") from error
    predictor.format_version = saved["format_version"]
    return predictor.requires_grad_(False)


def _check_fit(
    networks: Sequence[Mapping[str, Any]], preprocessing: Preprocessing, classes: Sequence[str]
) -> None:
    """An edited list of classes would shift every label."""
    if networks and tuple(networks[0]["input_shape"]) != preprocessing.shape:
        raise ValueError("its preprocessing does not give the size that its networks take")
    outputs = [network["outputs"] for network in networks]
    counts = {count for count in outputs if count > 1} or {outputs.count(1)}
    if networks and len(classes) not in counts:
        raise ValueError(f"it names {len(classes)} classes, and its networks have {max(counts)}")
