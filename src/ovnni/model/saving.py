"""Writes a model's folder."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ovnni.core.digests import digest, digest_tensors, storable
from ovnni.core.errors import OvnniError
from ovnni.core.files import write_bytes, write_json
from ovnni.model import folders
from ovnni.model.backends import graphs
from ovnni.model.description import Describer
from ovnni.model.folders import MODEL_FORMAT, TRUNK_WEIGHTS, WEIGHTS
from ovnni.model.model import Model
from ovnni.model.round_trip import record_of_code
from ovnni.model.saved_rule import SavedRule
from ovnni.networks.network import Network
from ovnni.store.members import Store


@dataclass
class Saver:
    """Models that it saves share their trunk's file through a hard link. Each folder is whole all
    the same, and can be copied alone."""

    store: Store | None = None
    """Keeps graphs, which take seconds to trace."""
    _trunk_files: dict[Network, tuple[Path, str]] = field(default_factory=dict)

    def save(self, model: Model, folder: Path, *, with_graphs: bool = False) -> None:
        """Graphs that the model was loaded with are kept in any case."""
        describer, calibration = Describer(), model.calibration
        description = {
            "format_version": MODEL_FORMAT,
            "method": model.method,
            "task": model.task.name,
            "classes": model.classes,
            "preprocessing": model.preprocessing.description,
            "threshold": None if model.threshold == -inf else model.threshold,
            "keep": model.keep,
            "calibration_groups": calibration.independent_images,
            "provenance": model.provenance,
            "rule": describer.describe(model.rule),
            "networks": describer.network_descriptions,
        }
        if describer.code:
            description["code"] = record_of_code(describer.code, model.rule, model.preprocessing)
        tensors = describer.tensors
        if describer.networks and describer.networks[0].is_encoder:
            tensors = {name: value for name, value in tensors.items() if not name.startswith("0/")}
            description["trunk_digest"] = self._save_trunk(describer.networks[0], folder)
        rule_digest = _rule_digest(description, tensors)

        seen = model.training_images, model.calibration_images
        arrays = [calibration.certainties, calibration.conformal_scores]
        for images in seen:
            arrays += [images.digests, images.sketches] if images else [None, None]
        for key, array in zip(folders.ARRAYS, arrays, strict=True):
            if array is not None:
                tensors[key], description[key] = torch.tensor(array), {"tensor": key}
        write_bytes(folder / WEIGHTS, safetensors.torch.save(storable(tensors)))
        description["weights_digest"] = digest_tensors(tensors)

        files = _loaded_graphs(model, rule_digest)
        if not files and with_graphs and not describer.outside_rules:
            files = self._traced(model, folder, rule_digest)
        for name, content in {**files, **model.extra_files}.items():
            write_bytes(folder / name, content)
        if files:
            sealed = {name: (folder / name).read_bytes() for name in folders.SEALED_FILES}
            description["graphs_seal"] = folders.graphs_seal(description, sealed)
        write_json(folder / "model.json", description)

    def _save_trunk(self, trunk: Network, folder: Path) -> str:
        path = folder / TRUNK_WEIGHTS
        if trunk in self._trunk_files:
            first, checksum = self._trunk_files[trunk]
            with suppress(OSError):  # Some file systems have no hard links.
                folder.mkdir(parents=True, exist_ok=True)
                os.link(first, path)
                return checksum
        tensors = storable(trunk.body.state_dict())
        write_bytes(path, safetensors.torch.save(tensors))
        self._trunk_files[trunk] = path, digest_tensors(tensors)
        return self._trunk_files[trunk][1]

    def _traced(self, model: Model, folder: Path, rule_digest: str) -> dict[str, bytes]:
        """Nothing, for a model that has to run on torch."""
        trunk = None if model.task.has_masks else graphs.fast_trunk(model.module)
        if not trunk or not self.store:
            return {}
        preprocessing, path = model.preprocessing, folder / TRUNK_WEIGHTS
        key = graphs.trunk_graph_key(trunk, preprocessing)
        try:
            return {
                folders.TRUNK_GRAPH: self.store.cached_graph(
                    key, lambda: graphs.trunk_graph(trunk, preprocessing, path.read_bytes())
                ),
                folders.SCORING_GRAPH: self.store.cached_graph(
                    digest(key, rule_digest),
                    lambda: graphs.scoring_graph(model.module, model.method),
                ),
            }
        except OvnniError:
            return {}


def _loaded_graphs(model: Model, rule_digest: str) -> dict[str, bytes]:
    """Nothing, if the rule is no longer the one that they were traced from."""
    saved = model.weights
    if not isinstance(saved, SavedRule):
        return {}
    if rule_digest != _rule_digest(saved.description, saved.tensors(WEIGHTS, "weights_digest")):
        return {}
    return {name: saved.files[name] for name in (folders.TRUNK_GRAPH, folders.SCORING_GRAPH)}


def _rule_digest(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    parts = [description.get(key) for key in ("rule", "networks", "preprocessing", "trunk_digest")]
    others = {description[key]["tensor"] for key in folders.ARRAYS if key in description}
    return digest(parts, digest_tensors({k: v for k, v in tensors.items() if k not in others}))
