"""A segmenter on test sets whose masks say only known or not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ovnni.core.errors import OvnniError
from ovnni.core.member import Member
from ovnni.data.formats import anomalies
from ovnni.data.formats.layout import outlier_folders
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import Result
from ovnni.evaluation.loop import evaluate_anomalies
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
        """Filled in while the run is planned, so that a bad set stops it before training."""
        return {}

    @cached_property
    def folders(self) -> dict[str, Path]:
        data = Path(self.data).expanduser()
        folders = [
            str(anomalies.public_folder(name, data)) if name in anomalies.PUBLIC else name
            for name in self.sets
        ]
        return outlier_folders(folders)

    def members(self, setup: Setup, plan: DataPlan, methods: Mapping[str, Method]) -> list[Member]:
        if plan.settings.development:
            raise OvnniError("Anomaly sets are test data, so tuning must leave them out.")
        if not plan.task.has_masks or not self.folders:
            raise OvnniError("The study of anomalies needs a segmenter, and a set to score.")
        self.loaded.update(
            (name, anomalies.load(top, plan.preprocessing.jpeg_side))
            for name, top in self.folders.items()
        )
        return []

    def run(self, materials: Materials) -> list[Result]:
        runner, rows = Runner(materials.runner.device, progress=materials.runner.progress), []
        for name, data in self.loaded.items():
            for model in materials.models.values():
                data = data.without(model.seen_images, name)
            for note in data.notes:
                runner.progress.note(note)
            rows += evaluate_anomalies(materials.models, name, data, runner, materials.bootstrap)
        return rows
