"""Image classifiers and segmenters that know when they don't know.

Names are imported on first use, so that loading a model does not import Lightning or Hydra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ovnni import metrics
    from ovnni.api import Comparison, compare
    from ovnni.data.datasets import from_datasets
    from ovnni.errors import OvnniError
    from ovnni.member import Architecture, Augmentation, Init, Recipe
    from ovnni.prediction import Prediction
    from ovnni.predictors.predictor import Predictor
    from ovnni.predictors.saving import load

_HOMES = {
    "Architecture": "member",
    "Augmentation": "member",
    "Comparison": "api",
    "Init": "member",
    "OvnniError": "errors",
    "Prediction": "prediction",
    "Predictor": "predictors.predictor",
    "Recipe": "member",
    "compare": "api",
    "from_datasets": "data.datasets",
    "load": "predictors.saving",
}
__all__ = [
    "Architecture",
    "Augmentation",
    "Comparison",
    "Init",
    "OvnniError",
    "Prediction",
    "Predictor",
    "Recipe",
    "compare",
    "from_datasets",
    "load",
    "metrics",
]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("ovnni.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'ovnni' has no attribute '{name}'")
    return getattr(import_module(f"ovnni.{_HOMES[name]}"), name)
