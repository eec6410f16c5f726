"""Image classifiers and segmenters that know when they don't know.

Names are imported on first use, so that loading a model does not import Lightning or Hydra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ovnni.core.telemetry import turn_off_telemetry

turn_off_telemetry()

if TYPE_CHECKING:
    from ovnni import methods as methods
    from ovnni import metrics as metrics
    from ovnni.core.errors import OvnniError as OvnniError
    from ovnni.core.member import Adaptation as Adaptation
    from ovnni.core.member import Architecture as Architecture
    from ovnni.core.member import Augmentation as Augmentation
    from ovnni.core.member import Init as Init
    from ovnni.core.member import Recipe as Recipe
    from ovnni.core.prediction import Prediction as Prediction
    from ovnni.core.prediction import Scores as Scores
    from ovnni.data.corpus import Corpus as Corpus
    from ovnni.data.formats.datasets import from_datasets as from_datasets
    from ovnni.devices.hardware import Hardware as Hardware
    from ovnni.methods.detector import Detector as Detector
    from ovnni.methods.method import Method as Method
    from ovnni.methods.reader import Reader as Reader
    from ovnni.methods.reader import Rows as Rows
    from ovnni.methods.reader import with_confidence_map as with_confidence_map
    from ovnni.methods.rule import Rule as Rule
    from ovnni.methods.setup import Setup as Setup
    from ovnni.model.loading import load as load
    from ovnni.model.model import Model as Model
    from ovnni.model.predictor import Predictor as Predictor
    from ovnni.networks.activations import Sine as Sine
    from ovnni.networks.mlp import Mlp as Mlp
    from ovnni.networks.network import Network as Network
    from ovnni.tasks.answers import Answer as Answer
    from ovnni.tasks.answers import MapAnswer as MapAnswer
    from ovnni.training.modules import AllVsAllClassifier as AllVsAllClassifier
    from ovnni.training.modules import EnsembleClassifier as EnsembleClassifier
    from ovnni.training.modules import OneVsAllClassifier as OneVsAllClassifier
    from ovnni.training.modules import SineEnsembleClassifier as SineEnsembleClassifier
    from ovnni.workflows.calibrate import calibrate as calibrate
    from ovnni.workflows.compare import Comparison as Comparison
    from ovnni.workflows.compare import compare as compare
    from ovnni.workflows.evaluate import evaluate as evaluate

_NAMES_BY_MODULE = {
    "workflows.compare": ["Comparison", "compare"],
    "data.corpus": ["Corpus"],
    "data.formats.datasets": ["from_datasets"],
    "devices.hardware": ["Hardware"],
    "core.errors": ["OvnniError"],
    "tasks.answers": ["Answer", "MapAnswer"],
    "model.loading": ["load"],
    "model.model": ["Model"],
    "core.member": ["Adaptation", "Architecture", "Augmentation", "Init", "Recipe"],
    "methods.detector": ["Detector"],
    "methods.method": ["Method"],
    "methods.reader": ["Reader", "Rows", "with_confidence_map"],
    "methods.setup": ["Setup"],
    "networks.activations": ["Sine"],
    "networks.mlp": ["Mlp"],
    "networks.network": ["Network"],
    "core.prediction": ["Prediction", "Scores"],
    "model.predictor": ["Predictor"],
    "methods.rule": ["Rule"],
    "workflows.calibrate": ["calibrate"],
    "workflows.evaluate": ["evaluate"],
    "training.modules": [
        "AllVsAllClassifier",
        "EnsembleClassifier",
        "OneVsAllClassifier",
        "SineEnsembleClassifier",
    ],
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_PACKAGES = ["methods", "metrics"]
__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"ovnni.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ovnni' has no attribute '{name}'")
    return getattr(import_module(f"ovnni.{_HOMES[name]}"), name)
