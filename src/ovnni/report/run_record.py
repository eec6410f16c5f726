"""What a finished run leaves in its folder. docs/results.md has the format."""

import platform
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from math import ceil, isnan
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from ovnni.core.digests import digest
from ovnni.core.errors import OvnniError
from ovnni.core.files import read_versioned_json, write_json
from ovnni.core.member import Member
from ovnni.core.recommendation import recommended
from ovnni.core.spreadsheet import csv_rows
from ovnni.data.plan import DataPlan
from ovnni.evaluation.intervals import DEFAULT_BASELINE, Result
from ovnni.metrics import Undefined
from ovnni.store.members import Store, read_info
from ovnni.tasks import TASKS

RUN_FORMAT = 3
PACKAGES = ("ovnni", "torch", "torchvision", "lightning", "torchmetrics", "timm", "numpy")
MOST_NAMED = 8
"""Of a method's members at chance, in a caption."""
ABLATION = "ABLATION: one-vs-all members were trained with held-out and void pixels as negatives."


class Cost(NamedTuple):
    networks: int
    training_seconds: float
    inference_seconds: float
    """For one image."""


@dataclass
class RunRecord:
    name: str
    dataset: str
    budget: str
    seed: int
    classes: list[str]
    held_out: list[str]
    outlier_sets: list[str]
    input_size: list[int]
    task: str
    is_ablation: bool
    is_development: bool
    images: dict[str, int]
    """In each split."""
    keep: float
    paper: str | None = None
    """The entry of `papers.PAPERS` that this run reproduces."""
    settings: dict[str, Any] = field(default_factory=dict)
    """By dotted name, all that affects the results but the seed. Equal settings pool over seeds."""
    results: list[Result] = field(default_factory=list)
    differences: list[Result] = field(default_factory=list)
    baseline: str = DEFAULT_BASELINE
    """The method that the differences are from."""
    at_chance: dict[str, list[str]] = field(default_factory=dict)
    """For each method that has any, the members that training left no better than guessing."""
    held_back_digest: str = ""
    """Of the validation and calibration data, which `settings["data"]` leaves out."""
    working_directory: str = ""
    """Where the relative paths in config.yaml start."""
    costs: dict[str, Cost] = field(default_factory=dict)
    members: list[dict[str, Any]] = field(default_factory=list)
    figures: dict[str, str] = field(default_factory=dict)
    """File name in figures/ -> caption."""
    recommended: str | None = None
    """The method whose model to ship."""
    threshold_images: int | None = None
    """How many images the thresholds were chosen on."""
    by_class: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """For each method, a row for each known class."""
    leads_with_verdict: bool = False
    """Otherwise the tables come first."""
    verdict: dict[str, Any] | None = None
    """On the recommended model. docs/verdict.md has its fields."""
    estimate: dict[str, Any] | None = None
    """Of detection, from known classes held out in turn."""
    threshold_curve: list[dict[str, Any]] = field(default_factory=list)
    outlier_families: list[str] = field(default_factory=list)
    """Names under which the results have means over several outlier sets."""
    notes: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """Digests of the user's own modules, classes and functions that the run used, by name."""
    seconds: dict[str, float] = field(default_factory=dict)
    device: str = ""
    versions: dict[str, str] = field(
        default_factory=lambda: {
            "python": platform.python_version(),
            **{p: version(p) for p in PACKAGES},
        }
    )

    @classmethod
    def about(cls, plan: DataPlan, device: torch.device, **fields: Any) -> Self:
        """A record with no results yet."""
        splits = plan.splits
        splits |= {f"outliers ({name})": split for name, split in plan.outliers.items()}
        cpu = f"{device.type}, {torch.get_num_threads()} thread(s)"
        size = None if plan.is_points else plan.preprocessing.size
        held_back = [split for split in (plan.validation, plan.calibration) if len(split)]
        return cls(
            dataset=plan.name,
            classes=list(plan.classes),
            held_out=list(plan.settings.held_out),
            outlier_sets=plan.outlier_sets,
            outlier_families=list(plan.outlier_families),
            input_size=list(plan.preprocessing.size),
            task=plan.task.name,
            is_ablation=plan.settings.unlabelled == "negative",
            is_development=plan.settings.development,
            images={name: len(split) for name, split in splits.items()},
            notes=list(plan.notes),
            held_back_digest=digest([split.digest(size) for split in held_back]),
            leads_with_verdict=plan.policy.is_reviewed,
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
            settings={**fields.pop("settings"), "data": plan.digest},
            **fields,
        )

    def add_members(self, members: Sequence[Member], store: Store) -> None:
        self.settings["networks"] = digest(sorted({member.structure for member in members}))
        for member in members:
            info = read_info(store.member_path(member))
            identity = {"name": member.name, "key": member.key}
            self.members.append(identity | {name: info[name] for name in ("seconds", "curves")})

    @property
    def has_masks(self) -> bool:
        return TASKS[self.task].has_masks

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(row.method for row in self.results))

    @cached_property
    def _by_key(self) -> dict[tuple[str, str, str], Result]:
        return {row[:3]: row for row in self.results}

    def row(self, method: str, metric: str, outlier_set: str = "") -> Result | None:
        return self._by_key.get((method, outlier_set, metric))

    def value(self, method: str, metric: str, outlier_set: str = "") -> float:
        return self._by_key[method, outlier_set, metric].value

    @property
    def tuned(self) -> list[str]:
        return self.settings.get("tuned") or []

    @property
    def conditions(self) -> str:
        """Stands with every table, so that no figure travels without it."""
        parts = [f"{self.name} on {self.dataset}, {self.budget} budget"]
        if self.held_out:
            parts.append(f"held out: {', '.join(self.held_out)}")
        if self.is_development:
            parts.append("scored on DEVELOPMENT images, for tuning")
        if self.tuned:
            parts.append(f"TUNED on development outliers: {', '.join(self.tuned)}")
        sentence = "; ".join(parts) + "."
        return f"{sentence} {ABLATION}" if self.is_ablation else sentence

    @property
    def headline(self) -> str:
        """The verdict's first sentence. Before version 0.3, verdicts decided nothing."""
        model = f"models/{self.recommended}" if self.costs else f"the model {self.recommended}"
        status = self.verdict and self.verdict["status"]
        return f"{status}: {model}, on {self.dataset}." if status else f"About {model}:"

    @property
    def caveats(self) -> list[str]:
        reasons: dict[str, dict[str, None]] = {}
        for row in self.results:
            if isinstance(row.value, Undefined):
                reasons.setdefault(row.value.reason, {})[row.metric] = None
        lines = [f"Undefined because {why}: {', '.join(names)}." for why, names in reasons.items()]
        if self.at_chance:
            lines.append(
                f"Warning: {chance_note([self])} A loss that blew up needs a lower "
                "recipe.learning_rate or init.sigma; one that hardly fell, more recipe.epochs."
            )
        if self.costs and not self.outlier_sets:
            lines.append(
                "Outlier detection was not measured, since there are no outliers to score: see "
                "dataset.outliers and dataset.held_out. The thresholds do not need them."
            )
        if self.threshold_images and not self.has_masks:
            needed = ceil(2 / (1 - self.keep) - 1e-9) - 1
            if self.threshold_images < needed:
                lines.append(
                    f"The thresholds are extrapolated from only {self.threshold_images} images, "
                    f"so the share kept may be far from {self.keep:.0%}. It takes {needed} to "
                    "promise it."
                )
        return lines

    def save(self, folder: Path) -> None:
        rows = {"results": self.results, "differences": self.differences}
        for name, listed in rows.items():
            with csv_rows(folder / f"{name}.csv", Result._fields) as write:
                for row in listed:
                    write([*row[:4], *("" if isnan(bound) else bound for bound in row[4:])])
                if self.is_ablation:
                    for method in self.methods:
                        write([method, "", "ablation_unlabelled_negative", 1, "", ""])
                for method in self.tuned:
                    write([method, "", "tuned_on_development_outliers", 1, "", ""])
                for method, members in self.at_chance.items():
                    for member in members:
                        write([method, "", f"member_at_chance: {member}", 1, "", ""])
        columns = ["class", "count", "recall", "iou", "kept"]
        with csv_rows(folder / "classes.csv", ["method", *columns]) as write:
            for method, classes in self.by_class.items():
                for each in classes:
                    write([method, *(each[column] for column in columns)])
        content = {
            **vars(self),
            **{name: [_to_json(r) for r in listed] for name, listed in rows.items()},
        }
        content["costs"] = {method: cost._asdict() for method, cost in self.costs.items()}
        content.pop("_by_key", None)
        write_json(folder / "run.json", {"format_version": RUN_FORMAT, **content})

    @classmethod
    def load(cls, folder: Path) -> Self:
        content = read_versioned_json(folder / "run.json", RUN_FORMAT)
        try:
            for migrate in MIGRATIONS[content.pop("format_version") - 1 :]:
                migrate(content)
            content |= {
                name: list(map(_from_json, content[name])) for name in ("results", "differences")
            }
            content["costs"] = {method: Cost(**cost) for method, cost in content["costs"].items()}
            return cls(**content)
        except (KeyError, TypeError) as error:
            raise OvnniError(f"{folder / 'run.json'} is damaged: {error}") from error


def chance_note(runs: Sequence[RunRecord]) -> str:
    """Names the members that ended at chance, with the methods that rest on them."""
    parts = []
    for run in runs:
        methods = defaultdict(list)
        for method, members in run.at_chance.items():
            more = f" and {len(members) - MOST_NAMED} more" if members[MOST_NAMED:] else ""
            methods[", ".join(members[:MOST_NAMED]) + more].append(method)
        seed = f" at seed {run.seed}" if len(runs) > 1 else ""
        parts += [f"{members}{seed} (in {', '.join(names)})" for members, names in methods.items()]
    return f"These members ended at chance: {'; '.join(parts)}." if parts else ""


def current_loader(target: str) -> str:
    """The loaders have moved since 0.1.0."""
    return re.sub(r"^ovnni\.data\.(?!formats\.)", "ovnni.data.formats.", target)


def _migrate_from_version_1(content: dict[str, Any]) -> None:
    """Under the loaders' new names, old and new runs pool over seeds."""
    settings = content["settings"]
    content["recommended"] = recommended(content["costs"])
    if "dataset._target_" in settings:
        settings["dataset._target_"] = current_loader(settings["dataset._target_"])


def _migrate_from_version_2(content: dict[str, Any]) -> None:
    content["task"] = "segment" if content.pop("is_segmentation") else "classify"
    content["leads_with_verdict"] = content.pop("is_users", False)
    facts, model = content.get("verdict"), content.get("recommended")
    content["verdict"] = (
        {"status": None, "model": model, "reasons": [], "facts": facts} if facts else None
    )


MIGRATIONS = (_migrate_from_version_1, _migrate_from_version_2)


def _to_json(row: Result) -> dict[str, Any]:
    plain = {k: None if isinstance(v, float) and isnan(v) else v for k, v in row._asdict().items()}
    return plain | ({"undefined": row.value.reason} if isinstance(row.value, Undefined) else {})


def _from_json(saved: dict[str, Any]) -> Result:
    row = Result(*(float("nan") if saved[name] is None else saved[name] for name in Result._fields))  # type: ignore[arg-type]
    return row._replace(value=Undefined(saved["undefined"])) if "undefined" in saved else row
