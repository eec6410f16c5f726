"""A segmenter on test sets whose masks say only known or not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.data.formats import anomalies
from ovnni.data.formats.layout import outlier_folders
from ovnni.evaluation.anomalies import evaluate_anomalies
from ovnni.evaluation.intervals import Row
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.studies.study import Materials, Study


@dataclass(frozen=True, kw_only=True)
class Anomalies(Study):
    sets: Sequence[str] = ("road_anomaly",)
    """Names of public sets, which are fetched into `data`, or folders."""
    data: str = "data"

    @cached_property
    def loaded(self) -> dict[str, anomalies.AnomalySet]:
        data = Path(self.data).expanduser()
        folders = [
            str(anomalies.public_folder(each, data)) if each in anomalies.PUBLIC else each
            for each in self.sets
        ]
        return {name: anomalies.load(top) for name, top in outlier_folders(folders).items()}

    def members(self, setup: Setup, methods: Mapping[str, Method]) -> list[Member]:
        if setup.benchmark.settings.development:
            raise OvnniError("Anomaly sets are test data, so tuning must leave them out.")
        if not setup.benchmark.is_segmentation or not self.loaded:
            raise OvnniError("The study of anomalies needs a segmenter, and a set to score.")
        return []

    def run(self, materials: Materials) -> list[Row]:
        runner, rows = Runner(materials.runner.device, progress=materials.runner.progress), []
        for name, data in self.loaded.items():
            for note in data.notes:
                runner.progress.note(note)
            rows += evaluate_anomalies(
                materials.predictors, name, data, runner, materials.bootstrap
            )
        return rows
