"""Image classifiers and segmenters that know when they don't know.

Names are imported on first use, so that loading a model does not import Lightning or Hydra.
"""

import ast
from importlib import import_module
from pathlib import Path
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

# The imports above, which only a type checker follows, are the one list of the public names.
_HOMES = {
    alias.name: statement.module
    for block in ast.parse(Path(__file__).read_bytes()).body
    if isinstance(block, ast.If)
    for statement in block.body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for alias in statement.names
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ovnni' has no attribute '{name}'")
    if _HOMES[name] == __name__:
        return import_module(f"{__name__}.{name}")
    return getattr(import_module(_HOMES[name]), name)
