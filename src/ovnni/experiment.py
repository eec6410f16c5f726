"""The whole flow: plan, train, evaluate, report."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ovnni.data.benchmark import Benchmark
from ovnni.errors import OvnniError, check_choice, check_number
from ovnni.evaluation.intervals import with_intervals
from ovnni.evaluation.loop import evaluate, seconds_per_image
from ovnni.evaluation.records import totaller
from ovnni.files import atomic_write
from ovnni.member import Architecture, Init, Member, Recipe, with_ancestors
from ovnni.methods import Method, Setup
from ovnni.methods.confidence_maps import with_temperature
from ovnni.metrics.outcomes import FIRST_OUTLIER_SET
from ovnni.networks.factory import pretrained_scale
from ovnni.predictors import saving
from ovnni.predictors.predictor import Predictor
from ovnni.report import figures, panels
from ovnni.report.page import write_report
from ovnni.report.run_record import Cost, RunRecord
from ovnni.report.style import Gallery
from ovnni.studies.study import Materials, Study
from ovnni.training import scheduler
from ovnni.training.hardware import Hardware, arithmetic
from ovnni.training.plan import Plan, make_plan
from ovnni.training.reader import Reader
from ovnni.training.store import Store, read_info
from ovnni.training.watcher import Watcher
from ovnni.training.world import World, launched, torchrun_world, world_size

SCALED = "_scaled"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    benchmark: Benchmark
    methods: Mapping[str, Method]
    architecture: Architecture | None
    recipe: Recipe
    init: Init = field(default_factory=Init)
    trunk: Architecture | None = None
    trained: Architecture | None = None
    """Builds the user's trained network, which becomes the all-vs-all member."""
    studies: Sequence[Study] = ()
    temperature_scaling: Sequence[str] = ()
    """Methods that also get a row and a model with a fitted temperature."""
    seed: int = 0
    keep: float = 0.95
    bootstrap: int = 200
    name: str = "custom"
    budget: str = "full"
    paper: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_number("keep", self.keep, minimum=0.01, below=1)
        check_number("bootstrap", self.bootstrap, whole=True)
        check_number("seed", self.seed, whole=True)
        if not self.methods and not self.studies:
            raise OvnniError("There is nothing to run. Name a method, such as method=[mcp,ovnni].")
        for name in self.methods:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise OvnniError(
                    f"'{name}' cannot name a method's folder. Use letters, digits and _."
                )
        for name in self.temperature_scaling:
            check_choice("method in temperature_scaling", name, self.methods)


@dataclass(frozen=True)
class _Run:
    """An experiment with its members worked out. Every rank gets a copy."""

    experiment: Experiment
    setup: Setup
    members: dict[str, list[Member]]
    plan: Plan
    store: Store
    hardware: Hardware
    out: Path


def run(
    experiment: Experiment, out: Path, store: Store, hardware: Hardware, watcher: Watcher
) -> RunRecord | None:
    """Returns None on all of torchrun's ranks but the first."""
    setup = make_setup(experiment, hardware)
    members = {name: method.members(setup) for name, method in experiment.methods.items()}
    wanted = [
        *members.values(),
        *(study.members(setup, experiment.methods) for study in experiment.studies),
    ]
    plan = (torchrun_world() or World()).from_first(
        lambda: make_plan((member for group in wanted for member in group), store)
    )
    watcher.planned(plan)
    out.mkdir(parents=True, exist_ok=True)
    this = _Run(experiment, setup, members, plan, store, hardware, out)

    if hardware.parallel == "slurm":
        from ovnni.training.slurm import Cluster

        cluster = Cluster(hardware, out / "slurm", watcher)
        cluster.train(plan, setup.benchmark, store)
        trained = replace(this, plan=Plan([], with_ancestors([*plan.to_train, *plan.reused]), []))
        return cluster.call("evaluate", partial(_on_each_rank, trained, Watcher(), World()))
    with launched(hardware, partial(_on_each_rank, this, Watcher())) as world:
        return _on_each_rank(this, watcher, world)


def make_setup(experiment: Experiment, hardware: Hardware) -> Setup:
    benchmark, trunk = experiment.benchmark, experiment.trunk
    first = trunk or experiment.architecture
    if first and (scale := pretrained_scale(first)):
        if benchmark.preprocessing.channels != len(scale[0]):
            scale = tuple((sum(values) / len(values),) for values in scale)
        preprocessing = replace(benchmark.preprocessing, mean=scale[0], deviation=scale[1])
        benchmark = replace(benchmark, preprocessing=preprocessing)
    setup = Setup(
        benchmark,
        experiment.architecture,
        hardware.resolved(experiment.recipe),
        experiment.init,
        experiment.seed,
        replicas=world_size(hardware) if hardware.parallel == "ddp" else 1,
    )
    if trunk:
        dense = trunk.with_options(dense=benchmark.is_segmentation)
        setup = replace(setup, trunk=setup.frozen("trunk", dense))
    if experiment.trained:
        setup = replace(
            setup, given=setup.frozen("your network", experiment.trained, setup.classes)
        )
    return setup


def _on_each_rank(this: _Run, watcher: Watcher, world: World) -> RunRecord | None:
    experiment, benchmark = this.experiment, this.setup.benchmark
    device = this.hardware.device(world.local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    reader = Reader(benchmark, this.store, device, this.hardware.reading_workers, watcher)
    record, started = _blank_record(this, device), time.monotonic()

    scheduler.train(this.plan, reader, this.hardware, world)
    record.seconds["training"] = time.monotonic() - started

    with arithmetic(), torch.no_grad():
        predictors = _predictors(this, reader)
        evaluations = evaluate(predictors, reader, world, experiment.keep) if predictors else {}
        if world.rank:
            return None
        record.results, record.differences = with_intervals(
            evaluations, benchmark, experiment.bootstrap
        )
        _add_costs(record, this, predictors, reader)
        gallery = Gallery(this.out / "figures", record.figures)
        _draw(
            gallery, {name: each.records for name, each in evaluations.items()}, predictors, reader
        )
        for study in experiment.studies:
            record.results += study.run(
                Materials(this.setup, experiment.methods, predictors, reader, gallery)
            )

    for name, predictor in predictors.items():
        saving.save(predictor, this.out / "models" / name)
        with atomic_write(this.out / "records" / f"{name}.npy") as file:
            np.save(file, evaluations[name].records)
    record.seconds["evaluation"] = time.monotonic() - started - record.seconds["training"]
    record.save(this.out)
    write_report({this.out: record}, this.out)
    return record


def _predictors(this: _Run, reader: Reader) -> dict[str, Predictor]:
    experiment, benchmark, rules = this.experiment, reader.benchmark, {}
    for name, method in experiment.methods.items():
        networks = [reader.network(member) for member in this.members[name]]
        rules[name] = method.rule(networks, this.setup, reader).to(reader.device).eval()
        if name in experiment.temperature_scaling:
            rules[name + SCALED] = with_temperature(rules[name], reader)
    preprocessing, classes, pixels = (
        benchmark.preprocessing,
        benchmark.classes,
        benchmark.is_segmentation,
    )
    return {
        name: Predictor(rule, preprocessing, classes, method=name, is_segmentation=pixels)
        for name, rule in rules.items()
    }


def _blank_record(this: _Run, device: torch.device) -> RunRecord:
    experiment, benchmark = this.experiment, this.setup.benchmark
    splits = {
        name: getattr(benchmark, name) for name in ("train", "validation", "calibration", "test")
    }
    notes = list(benchmark.notes)
    needed = round(1 / (1 - experiment.keep)) - 1
    if experiment.methods and not benchmark.is_segmentation and len(benchmark.calibration) < needed:
        notes.append(
            f"Keeping {experiment.keep:.1%} needs {needed} calibration images and there are "
            f"{len(benchmark.calibration)}, so the models call nothing unknown. "
            "Add images or lower keep."
        )
    threads = torch.get_num_threads()
    return RunRecord(
        name=experiment.name,
        dataset=benchmark.name,
        budget=experiment.budget,
        seed=experiment.seed,
        classes=list(benchmark.classes),
        held_out=list(benchmark.protocol.held_out),
        outlier_sets=benchmark.outlier_sets,
        input_size=list(benchmark.preprocessing.size),
        is_segmentation=benchmark.is_segmentation,
        is_ablation=benchmark.protocol.unlabelled == "negative",
        is_development=benchmark.protocol.development,
        images={name: len(split) for name, split in (splits | benchmark.outliers).items()},
        keep=experiment.keep,
        paper=experiment.paper,
        settings={"data": benchmark.digest, **experiment.settings},
        notes=notes,
        device=torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{device.type}, {threads} thread(s)",
    )


def _add_costs(
    record: RunRecord, this: _Run, predictors: Mapping[str, Predictor], reader: Reader
) -> None:
    infos = {
        m: read_info(this.store.member_path(m)) for m in [*this.plan.reused, *this.plan.to_train]
    }
    record.members = [
        {
            "name": member.name,
            "key": member.key,
            "seconds": info["seconds"],
            "curves": info["curves"],
        }
        for member, info in infos.items()
    ]
    for name, predictor in predictors.items():
        members = with_ancestors(this.members.get(name) or this.members[name.removesuffix(SCALED)])
        training = sum(infos[member]["seconds"] for member in members)
        record.costs[name] = Cost(len(members), training, seconds_per_image(predictor, reader))


def _draw(
    gallery: Gallery,
    records: Mapping[str, np.ndarray],
    predictors: Mapping[str, Predictor],
    reader: Reader,
) -> None:
    if not records:
        return
    benchmark = reader.benchmark
    shape = FIRST_OUTLIER_SET + len(benchmark.outlier_sets), len(benchmark.classes)
    totals = {name: totaller(rows, *shape)(np.arange(len(rows))) for name, rows in records.items()}
    figures.draw_all(gallery, totals, benchmark.outlier_sets)
    if benchmark.is_segmentation:
        indices = panels.panel_images(next(iter(records.values())))
        panels.draw_panels(gallery, predictors, benchmark, indices, reader.device)
