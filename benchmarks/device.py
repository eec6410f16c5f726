"""Packed MLPs, ENet steps and pixel evaluation on the best device present, and on a GPU nine ENets
as a run trains them. Each is beside a plain PyTorch loop on the same generated data."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

# First, since it turns off the telemetry of libraries that the others may import.
import ovnni  # noqa: F401

# isort: split
import torch
from torch.nn import functional as F
from torchmetrics.classification import BinaryAUROC, BinaryAveragePrecision

from ovnni.core.labels import OUTLIER
from ovnni.core.member import Architecture, Member, Recipe
from ovnni.core.preprocessing import PIXEL_SCALES, Preprocessing
from ovnni.core.process import prepare_process
from ovnni.data.plan import ScoredSets, TrainingData
from ovnni.data.split import Split
from ovnni.devices.hardware import Hardware
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods import Setup
from ovnni.methods.ensembles import EnsembleRule
from ovnni.model.model import Model
from ovnni.networks.factory import build
from ovnni.store.members import Store
from ovnni.tasks.segment import SEGMENT
from ovnni.training.context import TrainingContext
from ovnni.training.plan import make_plan
from ovnni.training.scheduler import train
from timing import machine, seconds, train_afresh

HARDWARE = Hardware()
DEVICE = HARDWARE.device()
SCALE = 1 if DEVICE.type == "cpu" else 8


def generated(count: int, shape: tuple[int, int, int], grid: tuple[int, ...]) -> TrainingData:
    split = Split(
        torch.randint(256, (count, *shape), dtype=torch.uint8), torch.randint(10, (count, *grid))
    )
    preprocessing = Preprocessing(shape[0], shape[1:], *PIXEL_SCALES["unit"])
    return TrainingData("generated", tuple("0123456789"), preprocessing, split, split.emptied())


def plain_training(members: list[Member], data: TrainingData) -> None:
    images, labels = data.train.images.to(DEVICE), data.train.labels.to(DEVICE)
    for member in members:
        network = build(member.blueprint).to(DEVICE, memory_format=torch.contiguous_format)
        optimizer = torch.optim.Adam(network.parameters())
        orders = [torch.randperm(len(images), device=DEVICE) for _ in range(member.epochs)]
        for batch in torch.cat(orders).split(member.recipe.batch_size):
            optimizer.zero_grad()
            F.cross_entropy(network(images[batch] / 255), labels[batch]).backward()
            optimizer.step()


def compare(title: str, product: float, plain: float) -> None:
    print(
        f"{title}: {product:.3f} s, plain loop {plain:.3f} s, {plain / product:.2f} times as fast"
    )


def training(title: str, members: list[Member], data: TrainingData) -> None:
    product = seconds(lambda: train_afresh(members, data, DEVICE), 2)
    compare(title, product, seconds(lambda: plain_training(members, data), 2))


def nine_enets(data: TrainingData, recipe: Recipe) -> None:
    """An all-vs-all ENet and eight one-vs-all ones, as a run trains them. The plain loop's time is
    nine times that of one."""
    setup = Setup(data, Architecture("enet"), recipe)
    members = [setup.all_vs_all(), *setup.one_vs_all()[:8]]
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        plan = make_plan(members, store, HARDWARE)
        product = seconds(lambda: train(plan, TrainingContext([data], Runner(DEVICE, store))))
    plain_training([replace(members[0], recipe=replace(recipe, epochs=1))], data)
    plain = 9 * seconds(lambda: plain_training(members[:1], data))
    at_once = max(len(job.members) for job in plan.jobs)
    compare(f"nine ENets of {recipe.epochs} epochs, up to {at_once} at once", product, plain)


@torch.no_grad()
def pixel_evaluation(member: Member, data: TrainingData) -> None:
    test = replace(
        data.train, labels=data.train.labels.masked_fill(data.train.labels == 9, OUTLIER)
    )
    scored, network = ScoredSets(test, has_held_out=True), build(member.blueprint).to(DEVICE).eval()
    model = Model(
        method="mcp",
        task=SEGMENT,
        classes=data.classes,
        preprocessing=data.preprocessing,
        weights=EnsembleRule([network]),
    )

    def plain(batch_size: int) -> None:
        metrics = BinaryAUROC(), BinaryAveragePrecision()
        batches = zip(test.images.split(batch_size), test.labels.split(batch_size), strict=True)
        for images, labels in batches:
            doubt = 1 - network(images.to(DEVICE) / 255).softmax(1).amax(1)
            for metric in metrics:
                metric.update(doubt, labels.to(DEVICE) == OUTLIER)
        for metric in metrics:
            metric.compute()

    product = seconds(lambda: evaluate({"mcp": model}, scored, Runner(DEVICE)), 3)
    for batch_size in sorted({3, 3 * SCALE}):  # Ours takes 3 images on a CPU, and 24 on a big GPU.
        compare(
            f"all pixel metrics on {len(test)} images (plain: AUROC and AUPR, batch {batch_size})",
            product,
            seconds(partial(plain, batch_size), 3),
        )


if __name__ == "__main__":
    prepare_process()
    torch.manual_seed(0)
    print(f"{DEVICE}; {machine()}")
    digits = generated(20_000 * min(SCALE, 3), (1, 28, 28), ())
    training("ten MLPs", Setup(digits, Architecture("mlp"), Recipe(1, 128)).ensemble(10), digits)
    streets = generated(24 * SCALE, (3, 360, 480), (360, 480))
    recipe = HARDWARE.resolved(Recipe(1, 4, precision="auto", tf32=True))
    enet = Setup(streets, Architecture("enet"), recipe).all_vs_all()
    training(f"{6 * SCALE} ENet steps at 480x360 in {recipe.precision}", [enet], streets)
    pixel_evaluation(enet, streets)
    if DEVICE.type == "cuda":
        nine_enets(streets, replace(recipe, epochs=15, batch_size=10))
