"""Weights & Biases: members' curves as they train, then the results, tables and figures."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from math import isnan
from pathlib import Path
from typing import Any, Self

import requests
import safetensors.numpy

from ovnni.core.errors import OvnniError, check_choice
from ovnni.core.member import Member
from ovnni.evaluation.intervals import Result
from ovnni.report.console import Console
from ovnni.report.panels import PANEL_ARRAYS
from ovnni.report.run_record import RunRecord
from ovnni.report.tables import headline
from ovnni.training.optimisers import rate_factor
from ovnni.training.plan import Job, TrainingPlan

LEARNING_RATE = "learning_rate"


def result_key(method: str, metric: str, outlier_set: str = "") -> str:
    return f"{metric}/{outlier_set or 'known'}/{method}"


def figure_key(file_name: str) -> str:
    return f"figures/{Path(file_name).stem}"


class TrackedConsole(Console):
    def __init__(
        self,
        slow_run_advice: str,
        config: Mapping[str, Any],
        out: Path,
        sweep: str | None,
        swept: Sequence[str],
    ) -> None:
        super().__init__(slow_run_advice)
        self.config, self.out, self.sweep = config, out, sweep
        self.name = " ".join([config["name"], *swept]) if swept else f"{config['name']}-{out.name}"
        self.members: dict[str, Member] = {}
        self.logged: set[tuple[str, int]] = set()

    def __enter__(self) -> Self:
        import wandb

        logger = self.config["logger"]
        check_choice("logger.mode", logger["mode"], ["auto", "online", "offline"])
        mode = logger["mode"]
        if mode == "auto":
            settings = wandb.setup(wandb.Settings(silent=True)).settings
            has_key = settings.api_key or requests.utils.get_netrc_auth(settings.base_url)
            mode = os.environ.get("WANDB_MODE", settings.mode if has_key else "offline")
        self.out.mkdir(parents=True, exist_ok=True)
        try:
            self.run = wandb.init(
                project=logger["project"],
                entity=logger["entity"],
                group=logger["group"] or self.sweep,
                name=self.name,
                config=dict(self.config),
                dir=self.out,
                mode=mode,
                settings=wandb.Settings(silent=True, console="off"),
            )
        except wandb.errors.Error as error:
            raise OvnniError(
                f"W&B did not start: {error} logger.mode=offline needs no account."
            ) from error
        # Members train one after another, so curves run along their epoch, not W&B's own step.
        for curve in ("train_loss", "validation_loss", LEARNING_RATE):
            self.run.define_metric(f"{curve}/*", step_metric="epoch")
        return self

    def __exit__(self, *error: object) -> None:
        where = (
            f"offline; upload it with: wandb sync {Path(self.run.dir).parent}"
            if self.run.offline
            else self.run.url
        )
        self.run.finish(exit_code=int(error[0] is not None))  # Or a sweep's next run would join it.
        self.note(f"W&B: {where}")

    def planned(self, plan: TrainingPlan) -> None:
        super().planned(plan)
        self.members = {member.key: member for member in [*plan.to_train, *plan.reused]}

    def epoch_ended(self, job: Job, epoch: int, losses: Mapping[str, Sequence[float]]) -> None:
        """Namesakes wait for the end, where they are numbered in an order that reuse does not
        change."""
        names = Counter(member.name for member in self.members.values())
        for index, member in enumerate(job.members):
            if names[member.name] == 1:
                own = {curve: values[index] for curve, values in losses.items()}
                self._log_epoch(member.name, member.key, epoch, own)

    def finished(self, record: RunRecord) -> None:
        import wandb

        super().finished(record)
        seen: Counter[str] = Counter()
        for member in record.members:  # Those that were reused, resumed, or trained elsewhere.
            curves, name = member["curves"], member["name"]
            seen[name] += 1
            name += f" ({seen[name]})" if seen[name] > 1 else ""
            for epoch, values in enumerate(zip(*curves.values(), strict=True), start=1):
                self._log_epoch(name, member["key"], epoch, dict(zip(curves, values, strict=True)))
        logged: dict[str, Any] = {
            result_key(row.method, row.metric, row.outlier_set): row.value
            for row in record.results
            if not isnan(row.value)
        }
        rows = [[*row[:3], *map(float, row[3:]), record.conditions] for row in record.results]
        logged["results"] = wandb.Table([*Result._fields, "conditions"], rows)
        for table in headline(record):
            rows = [[*row, table.caption] for row in table.rows]
            logged["comparison"] = wandb.Table([*table.header, "Conditions"], rows)
        for name, caption in record.figures.items():
            logged[figure_key(name)] = wandb.Image(
                str(self.out / "figures" / name), caption=caption
            )
        self.run.log(logged | (self._masks(record) if record.has_masks else {}))

    def _masks(self, record: RunRecord) -> dict[str, Any]:
        import wandb

        maps = safetensors.numpy.load_file(self.out / "figures" / PANEL_ARRAYS)
        names = dict(enumerate([*record.classes, "outlier", "void"]))
        masks = []
        for image, truth, label in zip(maps["image"], maps["truth"], maps["label"], strict=True):
            layers = {
                name: {"mask_data": (labels % len(names)).clip(max=255), "class_labels": names}
                for name, labels in {"truth": truth, "prediction": label}.items()
            }
            masks.append(wandb.Image((255 * image).astype("u1"), masks=layers))
        confidence = [wandb.Image((255 * levels).astype("u1")) for levels in maps["confidence"]]
        return {"masks": masks, "confidence_maps": confidence}

    def _log_epoch(self, name: str, key: str, epoch: int, losses: Mapping[str, float]) -> None:
        if (key, epoch) not in self.logged:
            self.logged.add((key, epoch))
            member = self.members[key]
            factor = rate_factor(member.recipe.schedule, (epoch - 1) / member.epochs)
            values = {**losses, LEARNING_RATE: factor * member.recipe.learning_rate}
            self.run.log({"epoch": epoch, **{f"{curve}/{name}": v for curve, v in values.items()}})
