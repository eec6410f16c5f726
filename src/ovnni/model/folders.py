"""Finding a model's folder, and what it says about itself. None of this needs torch."""

import json
from collections.abc import Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ovnni.core.errors import OvnniError
from ovnni.core.files import read_versioned_json
from ovnni.core.recommendation import recommended

MODEL_FORMAT = 2
"""Version 2 only adds to version 1, whose readers would have ignored the additions."""
WEIGHTS, TRUNK_WEIGHTS = "weights.safetensors", "trunk.safetensors"
PICTURES_FILE = "pictures.safetensors"
TRUNK_GRAPH, SCORING_GRAPH = "trunk.onnx", "scoring.onnx"


def model_folder(path: str | Path) -> Path:
    """A run's folder stands for its recommended model."""
    folder = Path(path).expanduser()
    if (folder / "model.json").is_file():
        return folder
    if (folder / "run.json").is_file():
        methods = [each.parent.name for each in sorted(folder.glob("models/*/model.json"))]
        name = read_versioned_json(folder / "run.json", None).get("recommended") or recommended(
            methods
        )
        if name in methods:
            return folder / "models" / str(name)
    inside = sorted(each.parent for each in folder.glob("**/models/*/model.json"))[:10]
    hint = f" Choose one of: {', '.join(map(str, inside))}." if inside else ""
    raise OvnniError(f"{folder} is not a model folder: it has no model.json.{hint}")


def read_description(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / "model.json", MODEL_FORMAT)


def saved_array(folder: Path, description: Mapping[str, Any], name: str) -> np.ndarray | None:
    if not (saved := description.get(name)):
        return None
    try:
        with safe_open(folder / WEIGHTS, "np") as file:
            return file.get_tensor(saved["tensor"])
    except SafetensorError as error:
        raise OvnniError(f"The model in {folder} cannot be loaded: {error}") from error


def graphs_seal(folder: Path, description: Mapping[str, Any]) -> str:
    """Covers the graphs and all that they were made from, so that an edit to either shows."""
    parts = [description[key] for key in ("rule", "networks", "preprocessing")]
    seal = sha256(json.dumps([*parts, len(description["classes"])]).encode())
    for name in (WEIGHTS, TRUNK_WEIGHTS, TRUNK_GRAPH, SCORING_GRAPH):
        with (folder / name).open("rb") as file:
            seal.update(file_digest(file, "sha256").digest())
    return seal.hexdigest()


def has_graphs(folder: Path, description: Mapping[str, Any]) -> bool:
    try:
        return "graphs_seal" in description and description["graphs_seal"] == graphs_seal(
            folder, description
        )
    except (OSError, KeyError, TypeError):
        return False
