"""A model folder: `model.json` and safetensors files. Loading runs no code from it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ovnni.core.digests import digest, digest_tensors, storable
from ovnni.core.errors import OvnniError
from ovnni.core.files import write_bytes, write_json
from ovnni.core.preprocessing import Preprocessing
from ovnni.model import folders
from ovnni.model.backends import graphs
from ovnni.model.backends.graphs import Graphs
from ovnni.model.description import Builder, Code, Describer
from ovnni.model.folders import MODEL_FORMAT, TRUNK_WEIGHTS, WEIGHTS
from ovnni.model.predictor import Predictor
from ovnni.networks.network import Network
from ovnni.store.members import Store

Kind = TypeVar("Kind", bound=Predictor)
EXTRA_FILES = (folders.PICTURES_FILE,)


@dataclass
class Saver:
    """Models that it saves share their trunk's file through a hard link. Each folder is whole all
    the same, and can be copied alone."""

    store: Store | None = None
    """Keeps graphs, which take seconds to trace."""
    _trunk_files: dict[Network, tuple[Path, str]] = field(default_factory=dict)

    def save(self, predictor: Predictor, folder: Path, *, with_graphs: bool = False) -> None:
        """Graphs that the predictor was loaded with are kept in any case."""
        describer = Describer()
        description = {
            "format_version": MODEL_FORMAT,
            "method": predictor.method,
            "classes": predictor.classes,
            "is_segmentation": predictor.is_segmentation,
            "preprocessing": predictor.preprocessing.description,
            "threshold": None if predictor.threshold == -inf else predictor.threshold,
            "keep": predictor.keep,
            "provenance": predictor.provenance,
            "rule": describer.describe(predictor.rule),
            "networks": describer.network_descriptions,
        }
        tensors = describer.tensors
        if describer.networks and describer.networks[0].is_encoder:
            tensors = {name: each for name, each in tensors.items() if not name.startswith("0/")}
            description["trunk_digest"] = self._save_trunk(describer.networks[0], folder)
        rule_digest = _rule_digest(description, tensors)
        if predictor.calibration_certainties is not None:
            tensors = {**tensors, "certainties": predictor.calibration_certainties}
            description["calibration_certainties"] = {"tensor": "certainties"}
            description["calibration_groups"] = predictor.calibration_groups
        if predictor.calibration_standings is not None:
            tensors = {**tensors, "standings": predictor.calibration_standings}
            description["calibration_standings"] = {"tensor": "standings"}
        write_bytes(folder / WEIGHTS, safetensors.torch.save(storable(tensors)))
        description["weights_digest"] = digest_tensors(tensors)

        kept: Graphs | None = predictor.graphs
        if not kept or kept.rule_digest != rule_digest:
            is_wanted = with_graphs and not describer.outside_rules
            kept = self._traced(predictor, folder, rule_digest) if is_wanted else None
        if kept:
            write_bytes(folder / folders.TRUNK_GRAPH, kept.trunk)
            write_bytes(folder / folders.SCORING_GRAPH, kept.scoring)
            description["graphs_seal"] = folders.graphs_seal(folder, description)
        for name, content in predictor.extra_files.items():
            write_bytes(folder / name, content)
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

    def _traced(self, predictor: Predictor, folder: Path, rule_digest: str) -> Graphs | None:
        """None for a model that `predict` has to run on torch."""
        if not (trunk := graphs.fast_trunk(predictor)) or not self.store:
            return None
        preprocessing, path = predictor.preprocessing, folder / TRUNK_WEIGHTS
        key = graphs.trunk_graph_key(trunk, preprocessing)
        try:
            return Graphs(
                self.store.cached_graph(
                    key, lambda: graphs.trunk_graph(trunk, preprocessing, path.read_bytes())
                ),
                self.store.cached_graph(
                    digest(key, rule_digest), lambda: graphs.scoring_graph(predictor)
                ),
                rule_digest,
            )
        except OvnniError:
            return None


def _rule_digest(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    parts = [description.get(key) for key in ("rule", "networks", "preprocessing", "trunk_digest")]
    of_rule = {k: v for k, v in tensors.items() if k not in ("certainties", "standings")}
    return digest(parts, digest_tensors(of_rule))


def read_model(kind: type[Kind], path: str | Path, code: Code, allow_imports: bool) -> Kind:
    folder = folders.model_folder(path)
    saved = folders.read_description(folder)
    try:
        tensors = _read_tensors(folder / WEIGHTS, saved["weights_digest"])
        rule_digest = _rule_digest(saved, tensors)
        if "trunk_digest" in saved:
            trunk = _read_tensors(folder / TRUNK_WEIGHTS, saved["trunk_digest"])
            tensors |= {f"0/{name}": each for name, each in trunk.items()}
        settings: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved["preprocessing"].items()
        }
        preprocessing = Preprocessing(**settings)
        _check_fit(saved["networks"], preprocessing, saved["classes"])
        builder = Builder(tensors, code, allow_imports)
        for network in saved["networks"]:
            builder.add_network(network)
        predictor = kind(
            builder.make(saved["rule"]),
            preprocessing,
            saved["classes"],
            method=saved["method"],
            is_segmentation=saved["is_segmentation"],
            threshold=-inf if saved["threshold"] is None else saved["threshold"],
            keep=saved["keep"],
            calibration_certainties=builder.make(saved.get("calibration_certainties")),
            calibration_groups=saved.get("calibration_groups"),
            calibration_standings=builder.make(saved.get("calibration_standings")),
            provenance=saved.get("provenance", {"is_from_version_1": True}),
            extra_files={
                n: (folder / n).read_bytes() for n in EXTRA_FILES if (folder / n).exists()
            },
            graphs=_read_graphs(folder, saved, rule_digest),
        )
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise OvnniError(f"The model in {folder} cannot be loaded: {error}") from error
    return predictor.requires_grad_(False)


def _read_tensors(path: Path, checksum: str) -> dict[str, Tensor]:
    tensors = safetensors.torch.load(path.read_bytes())
    if digest_tensors(tensors) != checksum:
        raise ValueError(f"{path.name} is not the one that model.json was saved with")
    return tensors


def _read_graphs(folder: Path, saved: Mapping[str, Any], rule_digest: str) -> Graphs | None:
    if not folders.has_graphs(folder, saved):
        return None
    trunk, scoring = (folder / name for name in (folders.TRUNK_GRAPH, folders.SCORING_GRAPH))
    return Graphs(trunk.read_bytes(), scoring.read_bytes(), rule_digest)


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
