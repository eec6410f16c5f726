"""Image classifiers and segmenters that know when they don't know.

Names are imported on first use, so that loading a model does not import Lightning or Hydra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ovnni import methods as methods
    from ovnni import metrics as metrics
    from ovnni.api import Comparison as Comparison
    from ovnni.api import compare as compare
    from ovnni.data.benchmark import Corpus as Corpus
    from ovnni.data.formats.datasets import from_datasets as from_datasets
    from ovnni.devices.hardware import Hardware as Hardware
    from ovnni.errors import OvnniError as OvnniError
    from ovnni.inference.answers import Answer as Answer
    from ovnni.inference.answers import MapAnswer as MapAnswer
    from ovnni.inference.model import Model as Model
    from ovnni.inference.model import load as load
    from ovnni.member import Adaptation as Adaptation
    from ovnni.member import Architecture as Architecture
    from ovnni.member import Augmentation as Augmentation
    from ovnni.member import Init as Init
    from ovnni.member import Recipe as Recipe
    from ovnni.methods.detector import Detector as Detector
    from ovnni.methods.method import Method as Method
    from ovnni.methods.reader import Reader as Reader
    from ovnni.methods.reader import Rows as Rows
    from ovnni.methods.reader import with_confidence_map as with_confidence_map
    from ovnni.methods.setup import Setup as Setup
    from ovnni.networks.activations import Sine as Sine
    from ovnni.networks.mlp import Mlp as Mlp
    from ovnni.networks.network import Network as Network
    from ovnni.prediction import Prediction as Prediction
    from ovnni.prediction import Scores as Scores
    from ovnni.predictors.predictor import Predictor as Predictor
    from ovnni.predictors.rule import Rule as Rule
    from ovnni.saved_models import calibrate as calibrate
    from ovnni.saved_models import evaluate as evaluate
    from ovnni.training.modules import AllVsAllClassifier as AllVsAllClassifier
    from ovnni.training.modules import EnsembleClassifier as EnsembleClassifier
    from ovnni.training.modules import OneVsAllClassifier as OneVsAllClassifier
    from ovnni.training.modules import SineEnsembleClassifier as SineEnsembleClassifier

_NAMES_BY_MODULE = {
    "api": ["Comparison", "compare"],
    "data.benchmark": ["Corpus"],
    "data.formats.datasets": ["from_datasets"],
    "devices.hardware": ["Hardware"],
    "errors": ["OvnniError"],
    "inference.answers": ["Answer", "MapAnswer"],
    "inference.model": ["Model", "load"],
    "member": ["Adaptation", "Architecture", "Augmentation", "Init", "Recipe"],
    "methods.detector": ["Detector"],
    "methods.method": ["Method"],
    "methods.reader": ["Reader", "Rows", "with_confidence_map"],
    "methods.setup": ["Setup"],
    "networks.activations": ["Sine"],
    "networks.mlp": ["Mlp"],
    "networks.network": ["Network"],
    "prediction": ["Prediction", "Scores"],
    "predictors.predictor": ["Predictor"],
    "predictors.rule": ["Rule"],
    "saved_models": ["calibrate", "evaluate"],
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
