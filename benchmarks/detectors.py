"""Our detectors against pytorch-ood's, laplace against laplace-torch, and prediction sets against
TorchCP's, on a pretrained ResNet-18 whose last layer is fitted to the classes of IMAGES/train. The
last two classes are outliers. Needs `pip install pytorch-ood laplace-torch torchcp`."""

import argparse
import tempfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

# First, since it turns off the telemetry of libraries that the others may import.
import ovnni  # noqa: F401

# isort: split
import numpy as np
import timm
import torch
from pytorch_ood import detector as ood
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from ovnni.core.member import Architecture, Recipe
from ovnni.core.prediction_sets import FREE_RANKS, RANK_PENALTY, PredictionSets, true_class_scores
from ovnni.core.process import prepare_process
from ovnni.data.corpus import DataSettings, Policy
from ovnni.data.formats import folder
from ovnni.data.residency import resident
from ovnni.data.splits.assembly import assemble
from ovnni.devices.hardware import Hardware
from ovnni.features.runner import Runner
from ovnni.methods import METHODS
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.job import train_job
from ovnni.training.plan import Job
from ovnni.workflows.experiment import Experiment, PlannedRun
from ovnni.workflows.fitting import fit
from timing import machine, seconds

BATCH = 128
LIKE_THE_PEER = {
    "mahalanobis": {"shrinkage": 0},
    "relative_mahalanobis": {"shrinkage": 0, "unit_length": False},
}


def their_detectors(encoder: nn.Module, head: nn.Linear) -> dict[str, object]:
    whole, as_map = (
        nn.Sequential(encoder, head),
        nn.Sequential(encoder, nn.Unflatten(1, (-1, 1, 1))),
    )
    from_map = nn.Sequential(nn.Flatten(), head)
    return {
        "mcp": ood.MaxSoftmax(whole),
        "max_logit": ood.MaxLogit(whole),
        "energy": ood.EnergyBased(whole),
        "gen": ood.GEN(whole),
        "knn": ood.KNN(encoder, k=5),
        "mahalanobis": ood.Mahalanobis(encoder),
        "relative_mahalanobis": ood.RMD(encoder),
        "vim": ood.ViM(encoder, head.in_features // 2, head.weight, head.bias),
        "nnguide": ood.NNGuide(encoder, head),
        "fdbd": ood.fDBD(encoder, head),
        "nci": ood.NCI(encoder, head, alpha=1e-4),
        "she": ood.SHE(encoder, head),
        "react": ood.ReAct(as_map, from_map),
        "scale": ood.SCALE(as_map, from_map, percentile=0.85),
        "ash": ood.ASH(as_map, from_map, percentile=0.9),
    }


def through(module, inputs: Tensor) -> Tensor:
    return torch.cat([module(batch) for batch in inputs.split(BATCH)])


def their_scores(encoder, head, train: Tensor, labels: Tensor, test: Tensor) -> dict[str, Tensor]:
    scores = {}
    for name, detector in their_detectors(encoder, head).items():
        if detector.requires_fit:
            detector.fit(DataLoader(TensorDataset(train, labels), BATCH))
        scores[name] = -through(detector.predict, test)
    return scores


def agree(name: str, ours: Tensor, theirs: Tensor) -> None:
    print(f"{name:24} Spearman {spearmanr(ours, theirs).statistic:.5f}", flush=True)


def compare_laplace(
    ours: Tensor, head: nn.Linear, train: Tensor, labels: Tensor, test: Tensor
) -> None:
    from laplace import Laplace

    with torch.enable_grad():
        posterior = Laplace(
            nn.Sequential(nn.Identity(), head), "classification", "last_layer", "kron"
        )
        posterior.fit(DataLoader(TensorDataset(train, labels), BATCH))
        posterior.optimize_prior_precision("glm", n_steps=300)
        agree("laplace", ours, posterior(test, link_approx="probit").amax(1))


def compare_sets(logits: Tensor, labels: Tensor) -> None:
    """Without the drawn share, which each library draws in its own way."""
    from torchcp.classification import predictor, score

    scores = {
        "lac": score.LAC(),
        "aps": score.APS(randomized=False),
        "raps": score.RAPS(randomized=False, penalty=RANK_PENALTY, kreg=FREE_RANKS),
    }
    predictors = {"": predictor.SplitPredictor, "_by_class": predictor.ClassConditionalPredictor}
    arrays = logits.numpy(), np.zeros(len(labels))
    calibration = true_class_scores(*arrays, labels.numpy())[::2]
    for name, function in scores.items():
        for ending, kind in predictors.items():
            theirs = kind(function)
            theirs.calculate_threshold(logits[::2].double(), labels[::2], 0.1)
            expected = theirs.predict_with_logits(logits[1::2].double()).bool().numpy()
            sets = PredictionSets(calibration, logits.shape[1], name + ending, 0.9)(*arrays)[1::2]
            print(f"{name + ending:24} equal sets {(sets == expected).all(1).mean():.1%}")


@torch.no_grad()
def main(images: Path, side: int, limit: int, store: Store) -> None:
    corpus = folder.load(str(images), near_copies=False)
    settings = DataSettings(corpus.classes[-2:], size=(side, side), pixels="imagenet", limit=limit)
    plan = assemble(corpus, settings)
    preprocessing, device = plan.preprocessing, torch.device("cpu")
    splits = {role: resident(split, preprocessing, device) for role, split in plan.splits.items()}
    plan = replace(plan, policy=Policy(), **splits)
    train, test = (
        preprocessing.normalise(preprocessing.resize(splits[role].images))
        for role in ("train", "test")
    )
    labels, truth = splits["train"].labels, splits["test"].labels

    encoder = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    features = through(encoder, train), through(encoder, test)
    regression = LogisticRegression(C=0.1, max_iter=1000).fit(features[0], labels)
    head = nn.Linear(encoder.num_features, len(plan.classes))
    head.weight.copy_(torch.tensor(regression.coef_))
    head.bias.copy_(torch.tensor(regression.intercept_))

    names = list(their_detectors(encoder, head))
    methods = {name: replace(METHODS[name], **LIKE_THE_PEER.get(name, {})) for name in names}
    network = Architecture(
        "trained:network", factory=lambda outputs: deepcopy(nn.Sequential(encoder, head))
    )
    experiment = Experiment(
        plan=plan, methods=methods, architecture=None, trained=network, recipe=Recipe()
    )
    run = PlannedRun.of(experiment, Hardware("cpu"))
    train_job(Job((run.setup.given,)), TrainingContext(run.all_data, Runner(device, store)))

    def our_scores(methods) -> dict[str, Tensor]:
        runner, parts = Runner(device, store), []
        rules = fit({name: (method, run.setup) for name, method in methods.items()}, runner)
        for batch in runner.batches(plan.test, preprocessing, rules.values()):
            with batch.sharing():
                parts.append([rule(batch.inputs).certainty for rule in rules.values()])
        return dict(zip(rules, map(torch.cat, zip(*parts, strict=True)), strict=True))

    def their_cached_scores() -> dict[str, Tensor]:
        of_train, of_test = through(encoder, train), through(encoder, test)
        return their_scores(nn.Identity(), head, of_train, labels, of_test)

    ours, theirs = {}, {}
    our_seconds = seconds(lambda: ours.update(our_scores(methods)), 2)
    cached = seconds(their_cached_scores, 2)
    looped = seconds(lambda: theirs.update(their_scores(encoder, head, train, labels, test)))
    print(f"{len(train):,} training and {len(test):,} test images at {side}x{side}; {machine()}")
    print(
        f"{len(names)} detectors: ovnni {our_seconds:.1f} s; pytorch-ood {looped:.1f} s one by one "
        f"({looped / our_seconds:.1f} times), {cached:.1f} s on features that are computed once "
        f"({cached / our_seconds:.2f} times)"
    )
    for name in names:
        agree(name, ours[name], theirs[name])
    laplace = our_scores({"laplace": METHODS["laplace"]})["laplace"]
    compare_sets(head(features[1])[truth >= 0], truth[truth >= 0])
    compare_laplace(laplace, head.requires_grad_(), features[0], labels, features[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--limit", type=int, default=3000, help="images of each split")
    options = parser.parse_args()
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.images, options.side, options.limit, Store(Path(scratch)))
