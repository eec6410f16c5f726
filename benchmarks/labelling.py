"""On the fields' frozen features: how soon `suggest` finds two missing classes, starting from five
images a class, and how many flipped labels are among those doubted most. Means of three seeds."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from torch import Tensor

from fields import read_tasks
from ovnni.cli.known_settings import CONF
from ovnni.cli.resolving import resolve
from ovnni.cli.settings import read_experiment
from ovnni.core.labels import OUTLIER
from ovnni.core.process import prepare_process
from ovnni.data.split import Split
from ovnni.devices.hardware import Hardware
from ovnni.features import sampling
from ovnni.features.runner import Runner
from ovnni.methods.evidence import fit_regression, kernel
from ovnni.review.doubtful_labels import label_doubts
from ovnni.review.suggestions import suggest
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.plan import make_plan
from ovnni.training.scheduler import train
from ovnni.workflows.experiment import PlannedRun
from ovnni.workflows.fitting import make_models
from ovnni.workflows.suggest import score_pool, training_embeddings

LABELLED, PICKS, FLIPPED, FLAGGED = 5, 20, 0.05, 0.1


def scored_pool(experiment, labelled: Split, pool: Split, known: list[int], runner: Runner):
    """What a default model from the labelled images makes of the pool."""
    plan = experiment.plan
    labelled = labelled.relabelled(
        [known.index(j) if j in known else OUTLIER for j in range(len(plan.classes))]
    )
    few = replace(
        plan,
        classes=tuple(plan.classes[j] for j in known),
        train=labelled,
        validation=labelled.emptied(),
        calibration=labelled.emptied(),
    )
    run = PlannedRun.of(replace(experiment, plan=few), Hardware())
    planned = run.methods["kernel_ovnni"]
    members = [*planned.members, *planned.members_of_folds]
    train(make_plan(members, runner.store), TrainingContext(run.all_data, runner))
    model = make_models(run.methods, run.plan, runner, keep=0.95)["kernel_ovnni"]
    embeddings, certainty, _ = score_pool(model, pool, runner)
    return model, embeddings, certainty


def picks_until_both(labels: Tensor, missing: list[int]) -> int:
    return 1 + max(labels.tolist().index(j) if j in labels else len(labels) for j in missing)


def accuracy(features: Tensor, labels: Tensor, queries: Tensor, truth: Tensor) -> float:
    coefficients, gamma = fit_regression(features.float(), labels, int(truth.max()) + 1)
    predicted = (kernel(queries.float(), features.float(), gamma) @ coefficients).argmax(1)
    return 100 * float((predicted == truth).float().mean())


def one_seed(
    experiment, missing: list[int], is_tuning: bool, runner: Runner, seed: int
) -> list[float]:
    plan, draws = experiment.plan, torch.Generator().manual_seed(seed)
    images = Split.joined([plan.train, plan.validation, plan.calibration])
    images = images[torch.randperm(len(images), generator=draws)]
    classes = len(plan.classes)
    known = [j for j in range(classes) if j not in missing]
    first = torch.cat([(images.labels == j).nonzero()[:LABELLED, 0] for j in known])
    rest = torch.tensor(sorted(set(range(len(images))) - set(first.tolist())))
    labelled, pool = images[first], images[rest]
    model, embeddings, certainty = scored_pool(experiment, labelled, pool, known, runner)

    def features(split: Split) -> Tensor:
        return sampling.embeddings(runner, model.module.main_network, split, model.preprocessing)

    def outcome(order: Tensor) -> tuple[int, float]:
        grown, scored = (
            Split.joined([labelled, pool[order[:PICKS]]]),
            pool if is_tuning else plan.test,
        )
        right = accuracy(features(grown), grown.labels, features(scored), scored.labels)
        return picks_until_both(pool.labels[order], missing), right

    unknown = certainty < model.threshold
    picks, _ = suggest(embeddings, certainty, unknown, 100, training_embeddings(model))
    suggested = outcome(torch.tensor(picks))
    at_random = np.mean([outcome(torch.randperm(len(pool), generator=draws)) for _ in range(40)], 0)

    flips = round(FLIPPED * len(images))
    wrong = images.labels.clone()
    wrong[:flips] = (wrong[:flips] + torch.randint(1, classes, (flips,), generator=draws)) % classes
    doubts = label_doubts(replace(images, labels=wrong), features(images), classes)
    flagged = doubts.doubt.topk(round(FLAGGED * len(images))).indices
    return [
        suggested[0],
        at_random[0],
        suggested[1],
        at_random[1],
        100 * int((flagged < flips).sum()) / flips,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--use", default="report", choices=["report", "development"])
    parser.add_argument("--store", type=Path, default=Path("store"))
    options = parser.parse_args()
    prepare_process()
    tasks = read_tasks(options.fields, options.use, "folder")
    print(
        f"{'':24}picks until both    accuracy at {PICKS} picks   flips\n{'':24}suggest   random   "
        "suggest    random   found"
    )
    rows = []
    for task in tasks:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            overrides = [
                "dataset=folder",
                f"dataset.root={options.fields / task['set']}",
                "method=[kernel_ovnni]",
            ]
            experiment = read_experiment(
                resolve(compose("config", [*overrides, "trunk.adapt=null"]), "", [])
            )
        names = task["held_out"].split()[:2]
        missing = [experiment.plan.classes.index(name) for name in names]
        runner = Runner(Hardware().device(), Store(options.store))
        rows.append(
            np.mean(
                [
                    one_seed(experiment, missing, options.use == "development", runner, seed)
                    for seed in range(3)
                ],
                0,
            )
        )
        print(
            f"{task['set'] + ' ' + names[0]:22}" + "".join(f"{value:9.1f}" for value in rows[-1]),
            flush=True,
        )
    print(f"{'mean':22}" + "".join(f"{value:9.1f}" for value in np.mean(rows, 0)))


if __name__ == "__main__":
    main()
