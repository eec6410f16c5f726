"""Metrics that give the same value for any batching, and never guess from an input's range."""

from ovnni.metrics.calibration import Calibration
from ovnni.metrics.detection import OutlierDetection
from ovnni.metrics.undefined import Undefined

__all__ = ["Calibration", "OutlierDetection", "Undefined"]
