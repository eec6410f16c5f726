"""No image goes through a network twice, and the four verbs change nothing that they are given."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch import nn

import fake_data
import ovnni
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import digits
from ovnni.data.splits.assembly import assemble
from ovnni.evaluation.loop import evaluate
from ovnni.features.runner import Runner
from ovnni.methods import METHODS, Setup
from ovnni.store.members import Store
from ovnni.training.context import TrainingContext
from ovnni.training.plan import make_plan
from ovnni.training.scheduler import train as train_members
from ovnni.workflows.fitting import make_models
from ovnni.workflows.preparation import plan_methods
from running import ovnni as command
from running import train

pytestmark = pytest.mark.usefixtures("without_curves")

DETECTORS = ["mcp", "mahalanobis", "knn", "ocsvm", "vim", "fast_ovnni"]


@pytest.mark.parametrize("order", [1, -1])
def test_each_image_passes_through_a_network_once_for_all_detectors(order):
    corpus, passes = digits.load(), Counter()
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))

    def count(_, arguments):
        passes.update(image.detach().numpy().tobytes() for image in arguments[0])

    network[0].register_forward_pre_hook(count)
    ovnni.compare(corpus, DETECTORS[::order], trained=network, out="run", verbose=False)
    assert {passes[image.numpy().tobytes()] for image in corpus.train.images} == {1}


def test_adding_one_image_sends_one_image_through_a_frozen_trunk(tmp_path, monkeypatch):
    fake_data.class_folders(tmp_path / "pets", 8, 3)
    overrides = "dataset=folder", "dataset.root=pets", "+budget=smoke", "trunk=dinov2"
    overrides += "trunk.model=test_resnet", "method=[mcp,knn]"
    first, computed = train(tmp_path, *overrides), []
    compute = Runner._computed_features

    def counted(runner, trunk, preprocessing, split):
        computed.append(len(split))
        return compute(runner, trunk, preprocessing, split)

    monkeypatch.setattr(Runner, "_computed_features", counted)
    fake_data.write_images(tmp_path / "pets/train/red/new", "red", 1, "new")
    added = train(tmp_path, *overrides, out="added")
    assert computed == [1]
    afresh = train(tmp_path, *overrides, f"paths.store={tmp_path / 'empty'}", out="afresh")
    assert added.results == pytest.approx(afresh.results, abs=1e-4, nan_ok=True)
    assert command("store", "prune", "--features").status == 0
    assert not list((first.store / "features").iterdir())


def test_the_four_verbs_change_no_argument_and_a_predictor_owns_its_preprocessing(tmp_path):
    plan = assemble(digits.load(), DataSettings(["9"], limit=400))
    setup = Setup(plan.training, ovnni.Architecture("mlp"), ovnni.Recipe(5, 32))
    runner = Runner(torch.device("cpu"), Store(tmp_path))
    train_members(
        make_plan([setup.all_vs_all()], runner.store), TrainingContext([setup.data], runner)
    )
    planned = plan_methods({"mcp": METHODS["mcp"]}, setup, plan)
    loose, strict = (make_models(planned, plan, runner, keep)["mcp"] for keep in (0.9, 0.5))
    threshold = loose.threshold
    assert ovnni.calibrate(loose, keep=0.5).threshold == strict.threshold > threshold
    assert loose.threshold == loose.module.threshold == threshold

    inverted = replace(plan.preprocessing, deviation=(-0.5,))
    predictors = {"loose": loose, "inverted": replace(loose, preprocessing=inverted)}
    before = {name: tensor.clone() for name, tensor in loose.module.state_dict().items()}
    results = evaluate(predictors, plan.scored, Runner(torch.device("cpu")))
    known = plan.test.labels >= 0
    for name, predictor in predictors.items():
        is_right = predictor(plan.test.images).label == plan.test.labels
        assert results[name].values["", "accuracy"] == pytest.approx(is_right[known].float().mean())
    assert (
        results["inverted"].values["", "accuracy"] < 0.5 < results["loose"].values["", "accuracy"]
    )
    torch.testing.assert_close(loose.module.state_dict(), before, rtol=0, atol=0)
