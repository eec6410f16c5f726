"""A run: train, fit, score the held-back images, calibrate, evaluate, and report."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from ovnni.core.files import path_text, write_text
from ovnni.core.member import with_ancestors
from ovnni.core.output_kinds import RUN
from ovnni.core.outputs import Output
from ovnni.core.recommendation import recommended
from ovnni.data.checks.files import some_of
from ovnni.devices.hardware import Hardware, float_settings
from ovnni.devices.world import World, launched, torchrun_world
from ovnni.evaluation.chance import members_at_chance
from ovnni.evaluation.costs import seconds_per_image
from ovnni.evaluation.loop import evaluate
from ovnni.evaluation.records import Evaluation
from ovnni.features.runner import Runner
from ovnni.model.folders import PICTURES_FILE
from ovnni.model.model import Model
from ovnni.model.saving import Saver
from ovnni.report.page import write_report
from ovnni.report.run_record import Cost, RunRecord
from ovnni.report.style import Figures
from ovnni.store.housekeeping import in_use
from ovnni.store.members import Store, read_info
from ovnni.studies.study import Materials
from ovnni.training.context import TrainingContext
from ovnni.training.plan import TrainingPlan, make_plan
from ovnni.training.scheduler import train
from ovnni.training.watcher import Watcher
from ovnni.workflows.experiment import Experiment, PlannedRun
from ovnni.workflows.fitting import SCALED, make_models
from ovnni.workflows.given_settings import check_given_settings
from ovnni.workflows.in_turn import estimate
from ovnni.workflows.member_outputs import write_outputs
from ovnni.workflows.preparation import PlannedMethod
from ovnni.workflows.recording import TrainingReview, record_evaluations, review_training

RECORDED = ("name", "budget", "seed", "keep", "paper", "settings")


def run(
    experiment: Experiment, out: Path, store: Store, hardware: Hardware, watcher: Watcher
) -> RunRecord | None:
    """Returns None on all of torchrun's ranks but the first."""
    splits = [experiment.plan.train, *experiment.plan.scored.splits.values()]
    folders = {path.parent for split in splits for path in split.sources if isinstance(path, Path)}
    output = Output(out, RUN, [store.root, *folders])
    planned = PlannedRun.of(experiment, hardware)
    check_given_settings(planned)
    with in_use(store, planned.members):
        return _run_planned(planned, output, store, hardware, watcher)


def _run_planned(
    planned: PlannedRun, output: Output, store: Store, hardware: Hardware, watcher: Watcher
) -> RunRecord | None:
    jobs = (torchrun_world() or World()).from_first(
        lambda: _plan_training(planned, store, hardware, watcher)
    )
    for note in [*planned.plan.notes[len(planned.experiment.plan.notes) :], *planned.notes]:
        watcher.note(note)
    watcher.planned(jobs)

    on_each_rank = partial(_on_each_rank, planned, store, hardware, output)
    if hardware.parallel == "slurm":
        from ovnni.training.slurm import Cluster

        cluster = Cluster(hardware, output.folder / "slurm", watcher)
        cluster.train(jobs, planned.all_data, store)
        trained = TrainingPlan([], list(planned.members), [])
        return cluster.call("evaluate", partial(on_each_rank, trained, Watcher(), World()))
    with launched(hardware, partial(on_each_rank, jobs, Watcher())) as world:
        return on_each_rank(jobs, watcher, world)


def _plan_training(
    planned: PlannedRun, store: Store, hardware: Hardware, watcher: Watcher
) -> TrainingPlan:
    stale = store.discard_stale(planned.members)
    for reason in dict.fromkeys(stale.values()):
        names = [member.name for member in stale if stale[member] == reason]
        watcher.note(f"Training {some_of(names)} again, since {reason}.")
    return make_plan(planned.members, store, hardware)


def _on_each_rank(
    planned: PlannedRun,
    store: Store,
    hardware: Hardware,
    output: Output,
    jobs: TrainingPlan,
    watcher: Watcher,
    world: World,
) -> RunRecord | None:
    experiment, plan, device = planned.experiment, planned.plan, hardware.device(world.local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    runner = Runner(device, store, hardware.reading_workers, watcher)
    started = time.monotonic()
    train(jobs, TrainingContext(planned.all_data, runner, watcher, hardware.compile), world)
    trained = time.monotonic()

    with float_settings(), torch.no_grad():
        models = make_models(
            planned.methods, plan, runner, experiment.keep, experiment.temperature_scaling
        )
        evaluations = evaluate(models, plan.scored, runner, world)
        if world.rank:
            return None
        with output.writing(watcher.note) as folder:
            record = _write_run(planned, models, evaluations, runner, store, folder)
            record.seconds = {
                "training": trained - started,
                "evaluation": time.monotonic() - trained,
            }
            record.save(folder)
            write_report({folder: record}, folder)
    return record


def _write_run(
    planned: PlannedRun,
    models: Mapping[str, Model],
    evaluations: Mapping[str, Evaluation],
    runner: Runner,
    store: Store,
    folder: Path,
) -> RunRecord:
    """All of its folder but the record that it returns, and the report."""
    experiment, plan, setup = planned.experiment, planned.plan, planned.setup
    recorded = {name: getattr(experiment, name) for name in RECORDED}
    record = RunRecord.about(plan, runner.device, **recorded)
    record.notes = [*planned.notes, *record.notes]
    record.recommended = best = recommended(planned.methods)
    record.code = dict(planned.code)
    record.add_members(planned.members, store)
    record.costs = _costs(planned, models, runner.device, store)
    record.baseline = experiment.baseline or record.baseline
    if experiment.budget != "smoke":
        record.at_chance = _at_chance(planned, models, runner)
    review = TrainingReview()
    if best:
        record.threshold_images = len(planned.methods[best].fits.calibration)
        review = review_training(models[best], plan, setup, runner)
        record.estimate = estimate(
            planned.turns, runner, bool(setup.trunk and setup.trunk.adaptation)
        )
    bootstrap = experiment.bootstrap
    record_evaluations(record, folder, plan, models, evaluations, runner, bootstrap, review)

    figures = Figures(folder / "figures", record.figures)
    materials = Materials(setup, plan, experiment.methods, models, runner, figures, bootstrap)
    for study in experiment.studies:
        record.results += study.run(materials)
    for model in models.values() if experiment.save_outputs else ():
        write_outputs(folder / "records", model, plan.scored, runner)
    saver = Saver(store)
    for name, model in models.items():
        if name == best and experiment.save_pictures and review.pictures:
            model = replace(model, extra_files={PICTURES_FILE: review.pictures.to_bytes()})
        is_shipped = name == best or (
            name in planned.methods and experiment.methods[name].saves_graphs
        )
        with_graphs = is_shipped and experiment.budget != "smoke"
        saver.save(model, folder / "models" / name, with_graphs=with_graphs)
    if experiment.config_text:
        write_text(folder / "config.yaml", experiment.config_text)
        record.working_directory = path_text(Path.cwd())
    return record


def _method_of(planned: PlannedRun, model: str) -> PlannedMethod:
    return planned.methods[model if model in planned.methods else model.removesuffix(SCALED)]


def _at_chance(
    planned: PlannedRun, models: Mapping[str, Model], runner: Runner
) -> dict[str, list[str]]:
    methods = {name: _method_of(planned, name) for name in models}
    used = {n: with_ancestors([*m.members, *m.members_of_folds]) for n, m in methods.items()}
    failed = members_at_chance(chain(*used.values()), planned.plan, runner)
    names = {name: [m.name for m in members if m in failed] for name, members in used.items()}
    return {name: listed for name, listed in names.items() if listed}


def _costs(
    planned: PlannedRun, models: Mapping[str, Model], device: torch.device, store: Store
) -> dict[str, Cost]:
    costs = {}
    for name, inference in seconds_per_image(models, device).items():
        members = with_ancestors(_method_of(planned, name).members)
        training = sum(read_info(store.member_path(member))["seconds"] for member in members)
        costs[name] = Cost(len(members), training, inference)
    return costs
