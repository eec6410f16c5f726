"""The contract of a study."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from ovnni.data.split import Split
from ovnni.errors import OvnniError
from ovnni.evaluation.intervals import Row
from ovnni.member import Member
from ovnni.methods import Setup
from ovnni.predictors.predictor import Predictor
from ovnni.report.style import Gallery
from ovnni.training.reader import Reader


@dataclass(frozen=True)
class Materials:
    setup: Setup
    reader: Reader
    gallery: Gallery
    predictors: Mapping[str, Predictor]


@dataclass(frozen=True, kw_only=True)
class Study:
    """A paper's figure that takes more than the methods' scores. Like a method, it declares its
    members, so that they are trained and shared in the same way."""

    def members(self, setup: Setup) -> list[Member]:
        raise NotImplementedError

    def run(self, materials: Materials) -> list[Row]:
        """Draws into the gallery. Any rows join the run's results."""
        raise NotImplementedError
