"""Losses, packing, and what a key covers."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fake_data
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.member import Architecture, Augmentation, Blueprint, Init, Member, Objective, Recipe
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import digits, mask_folder
from ovnni.data.splits.assembly import assemble
from ovnni.features.runner import Runner
from ovnni.methods import METHODS, Setup
from ovnni.networks.factory import BUILT_IN
from ovnni.networks.mlp import Mlp
from ovnni.store.members import Store
from ovnni.training import objectives
from ovnni.training.batches import Batches, Images
from ovnni.training.context import TrainingContext
from ovnni.training.job import train_job
from ovnni.training.member_batches import training_batches
from ovnni.training.member_modules import initial_network, make_module
from ovnni.training.optimisers import rate_factor
from ovnni.training.plan import Job, make_plan
from ovnni.training.weight_tracker import WeightTracker

CPU = torch.device("cpu")
EXACT = Recipe(epochs=2, batch_size=32, precision="float64", weight_decay=0.01, schedule="cosine")


def digit_setup(recipe=EXACT, held_out=(7, 8, 9), **options):
    plan = assemble(digits.load(), DataSettings(held_out, limit=200))
    return Setup(
        plan.training,
        Architecture("mlp", {"hidden": [12, 10], **options}),
        recipe,
        Init(0.5, 0.001),
    )


def context(setup, folder):
    return TrainingContext([setup.data], Runner(CPU, Store(folder)))


def module_and_batch(member, setup, folder):
    module = make_module(Job((member,)), context(setup, folder))
    batch = next(iter(training_batches(member, context(setup, folder))))
    return module, *module.transfer_batch_to_device(batch, CPU, 0)


def trained(members, setup, folder):
    assert train_job(Job(tuple(members)), context(setup, folder)) == []
    return [Store(folder).read(member).part("weights") for member in members]


def test_bce_weights_match_a_hand_computed_value():
    logits = torch.tensor([0.0, math.log(3), math.log(3), 9, 9]).view(1, 5, 1)
    labels = torch.tensor([1, 1, 0, OUTLIER, VOID])
    total, weight = objectives.weighted_bce(
        logits, labels, torch.tensor([[1]]), torch.tensor([0.8, 0.2]), False
    )
    positives, negative = -math.log(0.5) - math.log(0.75), -math.log(0.25)
    assert float(total / weight) == pytest.approx((0.8 * positives + 0.2 * negative) / 3)


def test_cross_entropy_equals_torchs_on_pixels():
    torch.manual_seed(0)
    logits, labels, weights = (
        torch.randn(2, 3, 4, 5, 6),
        torch.randint(-2, 4, (3, 5, 6)),
        torch.rand(4),
    )
    total, weight = objectives.cross_entropy(logits, labels, weights)
    expected = [
        F.cross_entropy(each, labels.clamp(min=-1), weights, ignore_index=-1) for each in logits
    ]
    torch.testing.assert_close(total / weight, torch.stack(expected))


@pytest.mark.parametrize("kind", ["ensemble", "sine", "one_vs_all"])
def test_a_packed_member_equals_one_trained_alone(kind, tmp_path):
    recipe = replace(EXACT, augmentation=Augmentation(shift=1), decay_to_init=0.1)
    setup = digit_setup(recipe, batch_norm=True, dropout=0.3)
    members = {
        "ensemble": setup.ensemble(3),
        "sine": setup.with_large_init("sine").ensemble(3),
        "one_vs_all": setup.one_vs_all()[:3],
    }[kind]
    assert len(make_plan(members, Store(tmp_path)).jobs) == 1
    packed = trained(members, setup, tmp_path / "packed")
    torch.testing.assert_close(
        packed[1], trained(members[1:2], setup, tmp_path / "alone")[0], rtol=0, atol=1e-9
    )
    assert not torch.equal(packed[0]["layers.0.weight"], packed[1]["layers.0.weight"])


def test_a_packed_member_equals_a_plain_pytorch_loop(tmp_path):
    setup = digit_setup(batch_norm=True)
    members, plan = setup.ensemble(3), setup.data
    network = initial_network(members[2], Store(tmp_path))
    batches = Batches(Images(plan.train, plan.preprocessing), 32, Augmentation(), 0, CPU)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * len(batches))
    for batches.epoch in range(2):
        for images, labels in batches:
            optimizer.zero_grad()
            F.cross_entropy(network((2 * images - 1).double()), labels).backward()
            optimizer.step()
            schedule.step()
    torch.testing.assert_close(
        trained(members, setup, tmp_path)[2], network.state_dict(), rtol=0, atol=1e-9
    )


def test_an_epoch_uses_every_sample_once_and_has_no_tiny_batch():
    plan = digit_setup().data
    train = plan.train[torch.arange(65)]
    batches = [
        images
        for images, _ in Batches(Images(train, plan.preprocessing), 32, Augmentation(), 0, CPU)
    ]
    assert [len(batch) for batch in batches] == [22, 22, 21]
    assert torch.equal(torch.cat(batches).unique(dim=0), train.images.unique(dim=0))


def test_one_cycle_warms_up_and_decays():
    factors = [rate_factor("one_cycle", progress) for progress in (0, 0.3, 0.65, 1)]
    assert factors == pytest.approx([1 / 25, 1, 0.5, 0])


def test_decay_to_init_keeps_weights_near_their_start(tmp_path):
    def distance(strength):
        setup = digit_setup(replace(EXACT, decay_to_init=strength, weight_decay=0))
        member = setup.all_vs_all()
        start = initial_network(member, Store(tmp_path)).state_dict()["layers.0.weight"]
        return (trained([member], setup, tmp_path)[0]["layers.0.weight"] - start).norm()

    assert distance(1000) < distance(0) / 3


def test_adversarial_examples_move_each_pixel_by_the_step_and_raise_the_loss(tmp_path):
    setup = digit_setup(Recipe(adversarial=0.05))
    module, inputs, labels = module_and_batch(setup.all_vs_all(), setup, tmp_path)
    (body,) = module.networks
    clean, seen = F.cross_entropy(body(inputs), labels), []
    body.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    total, weight = module.loss(inputs, labels)
    assert float((seen[-1][len(inputs) :] - inputs).abs().median()) == pytest.approx(0.1, rel=1e-4)
    assert total / weight > clean


def test_initial_deviations_follow_the_sine_paper(tmp_path):
    def deviations(member):
        layers = initial_network(member, Store(tmp_path)).modules()
        return [float(m.weight.data.std()) for m in layers if isinstance(m, nn.Linear | nn.Conv2d)]

    setup = digit_setup(hidden=[200, 200], batch_norm=True)
    assert deviations(setup.all_vs_all()) == pytest.approx([(2 / 64) ** 0.5, 0.1, 0.1], rel=0.1)
    sine = setup.with_large_init("sine").all_vs_all()
    assert deviations(sine) == pytest.approx([0.5, 0.001, 0.1], rel=0.1)
    assert (sine.recipe.weight_decay, sine.blueprint.architecture.options["batch_norm"]) == (
        0,
        False,
    )
    one_layer = digit_setup(hidden=[200]).with_large_init("sine").all_vs_all()
    assert deviations(one_layer) == pytest.approx([0.5, 0.1], rel=0.1)
    convnet = replace(
        setup, architecture=Architecture("convnet"), large_init=Init(3, 0.001, 0.01, 0.02)
    )
    assert deviations(convnet.with_large_init("sine").all_vs_all()) == pytest.approx(
        [0.01, 0.01, 3, 0.001, 0.02], rel=0.1
    )
    spread = replace(setup, large_init=Init(0.5, spread=1)).with_large_init("sine").ensemble(8)
    firsts = [deviations(member)[0] for member in spread]
    assert 0.05 < min(firsts) < max(firsts) / 5 < 1


def test_a_warm_start_takes_all_but_the_output_layer(tmp_path):
    setup = digit_setup()
    parent, child, *_ = METHODS["ovnni_warm"].members(setup)
    (weights,) = trained([parent], setup, tmp_path)
    assert torch.equal(
        initial_network(child, Store(tmp_path)).layers[0].weight.float(),
        weights["layers.0.weight"].float(),
    )
    assert [job.generation for job in make_plan([child], Store(tmp_path / "empty")).jobs] == [0, 1]


@pytest.mark.parametrize("unlabelled", ["ignore", "negative"])
def test_held_out_and_void_pixels_get_a_gradient_only_in_the_ablation(unlabelled, tmp_path):
    fake_data.mask_folders(tmp_path / "data")
    plan = assemble(
        mask_folder.load(tmp_path / "data"), DataSettings(["blue"], unlabelled, (16, 24))
    )
    setup = Setup(plan.training, Architecture("enet"), Recipe(1, 6, class_weights=True))
    trained([setup.all_vs_all()], setup, tmp_path)
    names = ["ovnni", "ovnni_joint", "confidnet", "ovnni_heads", "sine_ensemble"]
    for member in {member for name in names for member in METHODS[name].members(setup)}:
        module, inputs, labels = module_and_batch(member, setup, tmp_path)
        shape = (1, len(labels), member.blueprint.outputs, *labels.shape[1:])
        logits = torch.randn(shape, requires_grad=True)
        module.run_in_training = lambda _, logits=logits: logits
        module.training_step((inputs, labels)).backward()
        has_gradient = logits.grad[0].ne(0).any(1)
        is_ablated = unlabelled == "negative" and member.objective.kind == "one_vs_all"
        assert member.trunk or {OUTLIER, VOID} <= set(labels.unique().tolist())
        assert torch.equal(has_gradient, (labels >= 0) | is_ablated), member.name


def test_held_out_images_are_not_on_the_training_side():
    plan = assemble(digits.load(), DataSettings((7, 8, 9), limit=200))
    for split in (plan.train, plan.validation, plan.calibration):
        assert split.labels.unique().tolist() == list(range(7))
    splits = [plan.train, plan.validation, plan.calibration, plan.test]
    assert len(torch.cat([split.images for split in splits]).unique(dim=0)) == sum(map(len, splits))


def test_a_key_covers_what_changes_the_weights():
    setup = digit_setup()
    other_data = replace(setup.data.train, images=setup.data.train.images * 0.99)
    variants = [
        setup,
        replace(setup, seed=1),
        replace(setup, replicas=2),
        replace(setup, data=replace(setup.data, train=other_data)),
        digit_setup(held_out=(6, 8, 9)),
        digit_setup(dropout=0.1),
        digit_setup(activation="tanh"),
        *(
            setup.changed(recipe={k: v})
            for k, v in {"epochs": 3, "precision": "bf16", "tf32": True, "batch_size": 31}.items()
        ),
        setup.changed(recipe={"augmentation": {"flip": True}}),
        setup.with_large_init("relu"),
        replace(setup, large_init=Init(0.2)).with_large_init("relu"),
    ]
    assert len({each.all_vs_all().key for each in variants}) == len(variants)
    assert len({each.on_features().one_vs_all()[0].key for each in variants[:7]}) == 7


def test_one_vs_all_members_can_have_a_decay_of_their_own():
    plain = digit_setup()
    apart, both = (plain.changed(recipe={name: 3}) for name in ("one_vs_all_decay", "weight_decay"))
    assert apart.all_vs_all() == plain.all_vs_all() != both.all_vs_all()
    assert apart.one_vs_all() == both.one_vs_all() != plain.one_vs_all()


def test_a_key_covers_nothing_else():
    setup = digit_setup()
    same = [
        digit_setup(dropout=0.0),
        digit_setup(held_out=("9", "8", "7")),
        replace(setup, large_init=Init(0.2), label="renamed "),
        replace(
            setup, data=replace(setup.data, name="moved", validation=setup.data.train.emptied())
        ),
    ]
    assert {each.all_vs_all().key for each in same} == {setup.all_vs_all().key}


def test_keys_of_stored_members_do_not_drift():
    blueprint = Blueprint(Architecture("mlp", {"hidden": [3]}), (1, 8, 8), 2)
    assert (
        Member("any", blueprint, "structure", Objective("all_vs_all"), data="data").key
        == "b7354bdeb702218c3dc7f1d8"
    )


def test_a_new_option_that_is_off_leaves_keys_as_they_are(monkeypatch):
    def with_new_option(
        input_shape,
        outputs,
        hidden=(200, 200),
        activation="relu",
        batch_norm=False,
        dropout=0,
        new=3,
    ):
        return Mlp(input_shape, outputs, hidden, activation, batch_norm, dropout)

    before = digit_setup().all_vs_all().key
    monkeypatch.setitem(BUILT_IN, "mlp", with_new_option)
    assert digit_setup().all_vs_all().key == digit_setup(new=3).all_vs_all().key == before
    assert digit_setup(new=0).all_vs_all().key != before


USERS_NETWORK = """
import functools, random, types, torch
SCALE, OPTIONS = [{constant}], types.SimpleNamespace(gain={field}, mask=torch.ones(1) * {tensor})
def bend(x, slope={default}): return x.{function}() * slope
def logged(forward):
    return lambda *arguments: forward(*arguments)
class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, gradient: gradient * OPTIONS.reversal)
OPTIONS.reversal, OPTIONS.noise = {backward}, {training}
class Net(torch.nn.Linear):
    offset, warm_up = {attribute}, {later}
    def __init__(self, outputs):
        super().__init__(64, outputs)
        self.bias.requires_grad_({trains})
    @property
    def power(self): return {property}
    @logged
    def forward(self, x):
        if self.training:
            x = x + OPTIONS.noise * random.random()
        x = super().forward(bend(x * OPTIONS.mask).flatten(1) ** self.power)
        return Reversed.apply(SCALE[0] * OPTIONS.gain * x + self.offset + {decorated})
"""


def test_a_key_covers_all_that_a_users_network_does(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    numbers = "constant field tensor default backward training attribute later property decorated"
    usual = {**dict.fromkeys(numbers.split(), 1), "function": "relu", "trains": True}
    changes = [
        {},
        {},
        {"function": "tanh"},
        {"trains": False},
        *({n: v} for v, n in enumerate(numbers.split(), 2)),
    ]
    keys = []
    for index, change in enumerate(changes):
        (tmp_path / f"net{index}.py").write_text(USERS_NETWORK.format(**usual | change))
        architecture = Architecture("same:name", factory=__import__(f"net{index}").Net)
        keys.append(replace(digit_setup(), architecture=architecture).all_vs_all().key)
    assert keys[0] == keys[1]
    assert len(set(keys)) == len(keys) - 1


def test_tradi_leaves_frozen_weights_as_they_are():
    body = torch.nn.Sequential(torch.nn.Linear(3, 2).requires_grad_(False), torch.nn.BatchNorm1d(2))
    tracker = WeightTracker(body)
    body(torch.eye(3)).square().sum().backward()
    tracker.on_train_batch_end()
    assert torch.equal(tracker.tensors["mean.0.weight"], body[0].weight)
