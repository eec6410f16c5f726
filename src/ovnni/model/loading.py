"""Opens a model's folder: `model.json` and safetensors files. That runs no code from it."""

from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ovnni.core.image_set import ImageSet
from ovnni.core.preprocessing import Preprocessing
from ovnni.model import folders
from ovnni.model.calibration import Calibration
from ovnni.model.folders import graphs_seal, model_folder, read_description
from ovnni.model.model import Model
from ovnni.model.saved_rule import Code, SavedRule, readable_model
from ovnni.tasks import TASKS


def load(
    folder: str | Path,
    *,
    code: Code | None = None,
    allow_imports: bool = False,
    float32: bool = False,
) -> Model:
    """`folder` is a model's, or a run's for its recommended model. With `float32`, its trunk leaves
    bf16 aside.

    A model that uses networks or rules from outside ovnni names them as `module:name`. Either hand
    each over in `code`, under that name, or trust the file with `allow_imports`."""
    folder = model_folder(folder)
    description = read_description(folder)
    with readable_model(folder):
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in description["preprocessing"].items()
        }
        preprocessing = Preprocessing(**settings)
        _check_fit(description["networks"], preprocessing, description["classes"])
        files = _read_files(folder, folders.SEALED_FILES)
        saved = SavedRule(
            folder, description, preprocessing, files, code or {}, allow_imports, float32
        )
        has_graphs = description.get("graphs_seal") == graphs_seal(description, files)
        weights = saved if has_graphs else saved.rule
        certainties, conformal_scores, *seen = _read_arrays(folder, description)
        trained, calibrated = (
            None if digests is None or sketches is None else ImageSet(digests, sketches)
            for digests, sketches in (seen[:2], seen[2:])
        )
        return Model(
            method=description["method"],
            task=TASKS[description["task"]],
            classes=tuple(description["classes"]),
            preprocessing=preprocessing,
            weights=weights,
            calibration=Calibration(
                -inf if description["threshold"] is None else description["threshold"],
                description["keep"],
                certainties,
                description.get("calibration_groups"),
                conformal_scores,
            ),
            training_images=trained,
            calibration_images=calibrated,
            provenance=description["provenance"],
            extra_files=_read_files(folder, [folders.PICTURES_FILE]),
        )


def as_model(model: Model | str | Path) -> Model:
    return model if isinstance(model, Model) else load(model)


def _read_files(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def _read_arrays(folder: Path, description: Mapping[str, Any]) -> list[np.ndarray | None]:
    with safe_open(folder / folders.WEIGHTS, "np") as file:
        return [
            file.get_tensor(description[key]["tensor"]) if key in description else None
            for key in folders.ARRAYS
        ]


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
