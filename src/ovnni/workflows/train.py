"""The whole flow: plan, then train, fit, calibrate and evaluate, and report."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ovnni.core.errors import OvnniError, check_choice, check_like_defaults, check_number
from ovnni.core.files import write_text
from ovnni.core.member import Adaptation, Architecture, Init, Member, Recipe, with_ancestors
from ovnni.core.recommendation import recommended
from ovnni.core.run_folder import check_run_folder, whole_folder
from ovnni.data.plan import DataPlan
from ovnni.devices.hardware import Hardware, float_settings
from ovnni.devices.world import World, launched, torchrun_world, world_size
from ovnni.evaluation.costs import seconds_per_image
from ovnni.evaluation.loop import Evaluation, evaluate
from ovnni.features.runner import Runner
from ovnni.methods import Method, Setup
from ovnni.model.calibration import calibrate, with_threshold
from ovnni.model.folders import PICTURES_FILE
from ovnni.model.predictor import Predictor
from ovnni.model.saving import Saver
from ovnni.report.page import write_report
from ovnni.report.run_record import Cost, RunRecord
from ovnni.report.style import Gallery
from ovnni.store.members import Store, read_info
from ovnni.studies.study import Materials, Study
from ovnni.training.job import TrainingContext
from ovnni.training.plan import Plan, make_plan
from ovnni.training.scheduler import train
from ovnni.training.watcher import Watcher
from ovnni.workflows.fitting import SCALED, fit
from ovnni.workflows.in_turn import estimate, turns
from ovnni.workflows.preparation import adapted, can_adapt, with_folds, with_pretrained_pixels
from ovnni.workflows.recording import Training, about_training, record_evaluations

RECORDED = ("name", "budget", "seed", "keep", "paper", "settings")


@dataclass(frozen=True, kw_only=True)
class Experiment:
    benchmark: DataPlan
    methods: Mapping[str, Method]
    architecture: Architecture | None
    recipe: Recipe
    init: Init = field(default_factory=Init)
    trunk: Architecture | None = None
    adaptation: Adaptation | None = None
    """How the trunk trains. Without one, it is frozen."""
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
    config_text: str = ""
    save_pictures: bool = False
    """Put small pictures of training images into the recommended model."""

    def __post_init__(self) -> None:
        check_number("keep", self.keep, minimum=0.01, below=1)
        check_number("bootstrap", self.bootstrap, whole=True)
        check_like_defaults("the run", vars(self), {"save_pictures": False})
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
    benchmark: DataPlan
    """With the splits as they were drawn, which the setup may have joined."""
    turns: Mapping[str, Setup]

    @property
    def benchmarks(self) -> list[DataPlan]:
        """All that members train on. The first is the one for the models that are saved."""
        setups = [self.setup, *self.setup.folds, *self.turns.values()]
        return [*(each.benchmark for each in setups), self.benchmark]


def run(
    experiment: Experiment, out: Path, store: Store, hardware: Hardware, watcher: Watcher
) -> RunRecord | None:
    """Returns None on all of torchrun's ranks but the first."""
    files = [each for each in experiment.benchmark.train.sources[:1] if isinstance(each, Path)]
    check_run_folder(out, [store.root, *files])
    for name, method in experiment.methods.items():
        if experiment.benchmark.is_segmentation and not method.is_for_pixels:
            raise OvnniError(f"{name} is for whole images. Leave it out for masks.")
    setup = make_setup(experiment, hardware)
    members = {name: method.members(setup) for name, method in experiment.methods.items()}
    benchmark = replace(experiment.benchmark, preprocessing=setup.benchmark.preprocessing)
    best, in_turn = recommended(experiment.methods), {}
    if best and benchmark.census and benchmark.census.is_users and experiment.budget != "smoke":
        in_turn = turns(benchmark, setup, experiment.methods[best])
    wanted = [
        *members.values(),
        *(method.members(fold) for fold in setup.folds for method in experiment.methods.values()),
        *(experiment.methods[best].members(each) for each in in_turn.values() if best),
        *(study.members(setup, experiment.methods) for study in experiment.studies),
    ]
    plan = (torchrun_world() or World()).from_first(
        lambda: make_plan((member for group in wanted for member in group), store, hardware)
    )
    for note in _how_it_is_fitted(experiment, setup):
        watcher.note(note)
    watcher.planned(plan)
    planned = _Run(experiment, setup, members, plan, store, hardware, out, benchmark, in_turn)

    if hardware.parallel == "slurm":
        from ovnni.training.slurm import Cluster

        cluster = Cluster(hardware, out / "slurm", watcher)
        cluster.train(plan, planned.benchmarks, store)
        trained = replace(
            planned, plan=Plan([], with_ancestors([*plan.to_train, *plan.reused]), [])
        )
        return cluster.call("evaluate", partial(_on_each_rank, trained, Watcher(), World()))
    with launched(hardware, partial(_on_each_rank, planned, Watcher())) as world:
        return _on_each_rank(planned, watcher, world)


def make_setup(experiment: Experiment, hardware: Hardware) -> Setup:
    trunk, adaptation = experiment.trunk, experiment.adaptation
    benchmark = with_pretrained_pixels(experiment.benchmark, trunk, experiment.architecture)
    setup = Setup(
        benchmark,
        experiment.architecture,
        hardware.resolved(experiment.recipe),
        experiment.init,
        experiment.seed,
        replicas=world_size(hardware) if hardware.parallel == "ddp" else 1,
    )
    if trunk:
        member = setup.frozen("trunk", trunk.with_options(dense=benchmark.is_segmentation))
        if adaptation and benchmark.is_segmentation:
            raise OvnniError("trunk.adapt is for whole images. Use trunk=dinov2_dense for masks.")
        if adaptation and can_adapt(benchmark, adaptation):
            member = adapted(member, adaptation, setup, hardware.fastest_precision)
        setup = replace(setup, trunk=member)
    if experiment.trained:
        setup = replace(
            setup, given=setup.frozen("your network", experiment.trained, setup.classes)
        )
    needs_validation = experiment.recipe.callbacks or any(
        method.may_fit_on_validation for method in experiment.methods.values()
    )
    is_users = benchmark.census and benchmark.census.is_users
    can_pool = is_users and not needs_validation and not benchmark.settings.development
    return with_folds(setup) if can_pool else setup


def _how_it_is_fitted(experiment: Experiment, setup: Setup) -> list[str]:
    notes = []
    if experiment.adaptation and setup.trunk and not setup.trunk.adaptation:
        notes.append("There are too few images to adapt the trunk, so it stays as pretrained.")
    scored = sum(len(fold.benchmark.validation) for fold in setup.folds)
    if len(setup.folds) > 1:
        notes.append(
            f"The heads train on all {len(setup.benchmark.train):,} images that are not for "
            f"testing. Thresholds come from {scored:,} of them, each scored by heads that did not "
            "see it."
        )
    elif setup.folds:
        notes.append(f"Thresholds come from all {scored:,} validation and calibration images.")
    return notes


def _on_each_rank(planned: _Run, watcher: Watcher, world: World) -> RunRecord | None:
    experiment, setup, hardware = planned.experiment, planned.setup, planned.hardware
    benchmark, device = setup.benchmark, hardware.device(world.local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    runner = Runner(device, planned.store, hardware.reading_workers, watcher)

    started = time.monotonic()
    train(
        planned.plan,
        TrainingContext(benchmark, runner, watcher, hardware.compile, planned.benchmarks),
        world,
    )
    trained = time.monotonic()
    if benchmark.census and benchmark.census.is_users and (best := recommended(planned.members)):
        runner.watched = runner.network(planned.members[best][0])
    with float_settings(), torch.no_grad():
        predictors = fit(experiment.methods, setup, runner, experiment.temperature_scaling)
        if setup.folds:
            predictors = {
                n: with_threshold(each, experiment.keep) for n, each in predictors.items()
            }
        else:
            predictors = calibrate(predictors, benchmark.calibration, runner, experiment.keep)
        evaluations = evaluate(predictors, benchmark.scored, runner, world)
        if world.rank:
            return None
        with whole_folder(planned.out, watcher) as folder:
            record = _write_run(planned, predictors, evaluations, runner, folder)
            record.seconds = {
                "training": trained - started,
                "evaluation": time.monotonic() - trained,
            }
            record.save(folder)
            write_report({folder: record}, folder)
    return record


def _write_run(
    planned: _Run,
    predictors: Mapping[str, Predictor],
    evaluations: Mapping[str, Evaluation],
    runner: Runner,
    folder: Path,
) -> RunRecord:
    """All of its folder but the record that it returns, and the report."""
    experiment, setup, benchmark = planned.experiment, planned.setup, planned.benchmark
    recorded = {name: getattr(experiment, name) for name in RECORDED}
    record = RunRecord.about(benchmark, runner.device, **recorded)
    record.notes = [*_how_it_is_fitted(experiment, setup), *record.notes]
    record.recommended = best = recommended(predictors)
    scored = [fold.benchmark.validation for fold in setup.folds] or [benchmark.calibration]
    record.threshold_images = sum(map(len, scored))
    record.add_members([*planned.plan.reused, *planned.plan.to_train], planned.store)
    record.costs = _costs(planned, predictors, runner.device)
    training = Training()
    if best:
        training = about_training(predictors[best], benchmark, setup, runner)
        is_adapted = bool(setup.trunk and setup.trunk.adaptation)
        record.estimate = estimate(planned.turns, experiment.methods[best], runner, is_adapted)
    record_evaluations(
        record, folder, benchmark, predictors, evaluations, runner, experiment.bootstrap, training
    )
    gallery = Gallery(folder / "figures", record.figures)
    for study in experiment.studies:
        record.results += study.run(
            Materials(setup, experiment.methods, predictors, runner, gallery, experiment.bootstrap)
        )

    saver = Saver(planned.store)
    for name, predictor in predictors.items():
        if name == best and experiment.save_pictures and training.pictures:
            predictor = predictor.changed(extra_files={PICTURES_FILE: training.pictures.to_bytes()})
        is_shipped = name in (best, "fast_ovnni") and experiment.budget != "smoke"
        saver.save(predictor, folder / "models" / name, with_graphs=is_shipped)
    if experiment.config_text:
        write_text(folder / "config.yaml", experiment.config_text)
    return record


def _costs(
    planned: _Run, predictors: Mapping[str, Predictor], device: torch.device
) -> dict[str, Cost]:
    costs = {}
    for name, inference in seconds_per_image(predictors, device).items():
        method = name if name in planned.members else name.removesuffix(SCALED)
        members = with_ancestors(planned.members[method])
        training = sum(read_info(planned.store.member_path(each))["seconds"] for each in members)
        costs[name] = Cost(len(members), training, inference)
    return costs
