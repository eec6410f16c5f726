"""Finding a model's folder, and what it says about itself. None of this needs torch."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from types import UnionType
from typing import Any

from ovnni.core.errors import OvnniError
from ovnni.core.files import read_versioned_json
from ovnni.core.recommendation import recommended

MODEL_FORMAT = 3
WEIGHTS, TRUNK_WEIGHTS = "weights.safetensors", "trunk.safetensors"
PICTURES_FILE = "pictures.safetensors"
TRUNK_GRAPH, SCORING_GRAPH = "trunk.onnx", "scoring.onnx"
SEALED_FILES = (WEIGHTS, TRUNK_WEIGHTS, TRUNK_GRAPH, SCORING_GRAPH)
MODEL_FILES = ("model.json", PICTURES_FILE, *SEALED_FILES)
ARRAYS = (
    *("calibration_certainties", "calibration_standings"),
    *("training_images", "training_sketches", "calibration_images", "calibration_sketches"),
)
"""The keys of model.json for tensors that are in the weights' file, but no part of the rule."""
FIELD_TYPES: Mapping[str, type | UnionType] = {
    "method": str,
    "task": str,
    "classes": list,
    "preprocessing": dict,
    "threshold": int | float | None,
    "keep": int | float,
    "provenance": dict,
    "rule": dict,
    "networks": list,
}
"""What every model.json holds."""


def model_folder(path: str | Path) -> Path:
    """A run's folder stands for its recommended model."""
    folder = Path(path).expanduser()
    if (folder / "model.json").is_file():
        return folder
    if (folder / "run.json").is_file():
        methods = [file.parent.name for file in sorted(folder.glob("models/*/model.json"))]
        name = read_versioned_json(folder / "run.json", None).get("recommended") or recommended(
            methods
        )
        if name in methods:
            return folder / "models" / str(name)
    inside = sorted(file.parent for file in folder.glob("**/models/*/model.json"))[:10]
    hint = f" Choose one of: {', '.join(map(str, inside))}." if inside else ""
    raise OvnniError(f"{folder} is not a model folder: it has no model.json.{hint}")


def read_description(folder: Path) -> dict[str, Any]:
    """In the newest format. Version 2 only added to version 1."""
    description = read_versioned_json(folder / "model.json", MODEL_FORMAT)
    if description["format_version"] < 3:
        description["task"] = "segment" if description.get("is_segmentation") else "classify"
        description.setdefault("provenance", {"is_from_version_1": True})
    for name, expected in FIELD_TYPES.items():
        if name not in description or not isinstance(description[name], expected):
            raise OvnniError(
                f"The model in {folder} cannot be loaded: '{name}' is missing or damaged in its "
                "model.json. Copy the model again."
            )
    return description


def graphs_seal(description: Mapping[str, Any], files: Mapping[str, bytes]) -> str:
    """Covers the graphs and all that they were made from, so that an edit to either shows."""
    parts = [description[key] for key in ("rule", "networks", "preprocessing")]
    seal = sha256(json.dumps([*parts, len(description["classes"])]).encode())
    for name in SEALED_FILES:
        seal.update(sha256(files.get(name, b"")).digest())
    return seal.hexdigest()
