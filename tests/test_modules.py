"""The LightningModules under a plain Trainer, and users' callbacks under ours."""

from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

import fake_data
import ovnni
from ovnni.training.pack_module import PackModule
from running import TINY, read_csv, stored_members, train

pytestmark = pytest.mark.usefixtures("without_curves")

DIGITS = load_digits(n_class=3)
IMAGES = torch.tensor(DIGITS.images / 16, dtype=torch.float32)[:, None]
LABELS = torch.tensor(DIGITS.target)
RECIPE = ovnni.Recipe(learning_rate=0.02)


def linear(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, outputs))


def mlp(outputs=3, **options):
    return ovnni.Mlp((1, 8, 8), outputs, hidden=[32, 32], **options)


def one_vs_all(make, recipe=RECIPE):
    return ovnni.OneVsAllClassifier([make(1) for _ in range(3)], torch.ones(3) / 3, recipe)


MODULES = {
    "all_vs_all": lambda recipe=RECIPE: ovnni.AllVsAllClassifier(mlp(batch_norm=True), recipe),
    "ensemble": lambda recipe=RECIPE: ovnni.EnsembleClassifier([mlp(), mlp()], recipe),
    "one_vs_all": partial(one_vs_all, mlp),
    "sine": lambda recipe=RECIPE: ovnni.SineEnsembleClassifier(
        [mlp(activation="sine") for _ in range(2)], recipe
    ),
}
LOADER = DataLoader(TensorDataset(IMAGES[:192], LABELS[:192]), 32)


@pytest.fixture(params=MODULES)
def make(request):
    def seeded(*recipe, seed=0):
        torch.manual_seed(seed)
        return MODULES[request.param](*recipe)

    return seeded


def trainer_with(*callbacks, max_epochs=3, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    has_checkpoints = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return Trainer(
        accelerator="cpu",
        max_epochs=max_epochs,
        callbacks=list(callbacks),
        enable_checkpointing=has_checkpoints,
        **quiet | options,
    )


def weights_of(module):
    """Of the networks that were passed in."""
    return parameters_to_vector(chain(*(network.parameters() for network in module.networks)))


def test_the_networks_passed_in_train_validate_test_and_predict(make):
    module, seen = make(), []
    watch = LambdaCallback(on_train_epoch_end=lambda *_: seen.append(weights_of(module).detach()))
    trainer = trainer_with(watch, max_epochs=6)
    trainer.fit(module, LOADER, LOADER)
    assert not any(torch.equal(*pair) for pair in pairwise(seen))
    assert torch.equal(seen[-1], weights_of(module))

    scores = torch.cat(trainer.predict(module, DataLoader(IMAGES[:192], 50)))
    torch.testing.assert_close(torch.cat(trainer.predict(module, LOADER)), scores)
    accuracy = float((scores.argmax(1) == LABELS[:192]).float().mean())
    (validated,), (tested,) = trainer.validate(module, LOADER), trainer.test(module, LOADER)
    assert (accuracy > 0.95, tested["test_accuracy"]) == (True, pytest.approx(accuracy))
    assert tested["test_loss"] == pytest.approx(validated["validation_loss"])
    if isinstance(module, ovnni.EnsembleClassifier):
        losses = [F.cross_entropy(n.eval()(IMAGES[:192]), LABELS[:192]) for n in module.networks]
        assert tested["test_loss"] == pytest.approx(torch.stack(losses).mean().item(), abs=1e-5)


def test_a_checkpoint_loads_alone_or_into_the_networks_given(make):
    module, best = make(), ModelCheckpoint(monitor="validation_loss", save_last=True)
    stop = EarlyStopping("validation_loss", min_delta=9, patience=1)
    trainer = trainer_with(best, stop, max_epochs=9)
    trainer.fit(module, LOADER, LOADER)
    assert trainer.current_epoch == 2
    torch.load(best.last_model_path, weights_only=True)
    alone = type(module).load_from_checkpoint(best.last_model_path)
    assert alone.recipe == RECIPE
    torch.testing.assert_close(alone.eval()(IMAGES), module.eval()(IMAGES))

    fresh = make(seed=1)
    is_single = isinstance(module, ovnni.AllVsAllClassifier)
    given = {"network": fresh.networks[0]} if is_single else {"networks": fresh.networks}
    type(module).load_from_checkpoint(best.last_model_path, **given)
    assert torch.equal(weights_of(fresh), weights_of(module))


def test_a_resumed_fit_ends_as_an_unbroken_one(make):
    recipe = replace(RECIPE, decay_to_init=0.1)
    whole, resumed = make(recipe), make(recipe, seed=1)
    trainer_with(ModelCheckpoint(".", "{epoch}", save_top_k=-1)).fit(whole, LOADER)
    trainer_with().fit(resumed, LOADER, ckpt_path="epoch=0.ckpt")
    assert torch.equal(weights_of(resumed), weights_of(whole))


def test_a_frozen_layer_stays_in_a_fast_dev_run(make):
    module = make()
    frozen, *_, last = module.networks[0].parameters()
    frozen.requires_grad_(False)
    before = frozen.clone(), last.clone()
    trainer_with(fast_dev_run=True).fit(module, LOADER, LOADER)
    assert (torch.equal(frozen, before[0]), torch.equal(last, before[1])) == (True, False)


class Tempered(ovnni.AllVsAllClassifier):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.temperature = nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        return super().training_step((batch["x"] / self.temperature, batch["y"]), batch_idx)


def test_a_subclass_has_its_own_parameters_and_batches_and_several_loaders():
    module, trainer = Tempered(mlp(), RECIPE), trainer_with(max_epochs=1)
    dicts = DataLoader([{"x": x, "y": y} for x, y in zip(IMAGES, LABELS, strict=True)], 64)
    named = DataLoader([(x, y, "name") for x, y in zip(IMAGES, LABELS, strict=True)], 64)
    trainer.fit(module, dicts, [LOADER, named])
    trainer.save_checkpoint("own.ckpt")
    assert Tempered.load_from_checkpoint("own.ckpt").temperature == module.temperature != 1
    validated = trainer.callback_metrics["validation_loss/dataloader_idx_1"].item()
    assert trainer.test(module, named)[0]["test_loss"] == pytest.approx(validated)
    assert len(trainer.test(module, [LOADER, named])) == 2
    assert len(torch.cat(trainer.predict(module, named))) == len(IMAGES)


def test_counts_for_shares_and_one_network_for_all_are_refused():
    with pytest.raises(ovnni.OvnniError, match="Divide the counts"):
        ovnni.OneVsAllClassifier([mlp(1) for _ in range(3)], LABELS.bincount())
    with pytest.raises(ovnni.OvnniError, match="given twice"):
        ovnni.OneVsAllClassifier([mlp(1)] * 3, torch.ones(3) / 3)


def test_a_layer_in_evaluation_mode_stays_so():
    network = mlp(batch_norm=True)
    network.layers[1].eval()
    trainer_with(max_epochs=1).fit(ovnni.AllVsAllClassifier(network), LOADER)
    assert (network.layers[1].num_batches_tracked, network.layers[4].num_batches_tracked) == (0, 6)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_gradients_are_clipped(make, precision):
    module = make(ovnni.Recipe(optimizer="sgd", learning_rate=1, schedule="constant"))
    before = weights_of(module).detach()
    trainer_with(max_steps=1, gradient_clip_val=0.01, precision=precision).fit(module, LOADER)
    assert (weights_of(module) - before).norm().item() == pytest.approx(0.01, rel=0.01)


def test_a_recipe_clips_each_network_on_its_own():
    recipe = ovnni.Recipe(optimizer="sgd", learning_rate=1, schedule="constant", gradient_clip=0.01)
    module = MODULES["ensemble"](recipe)
    before = weights_of(module).detach()
    trainer_with(max_steps=1).fit(module, LOADER)
    steps = (weights_of(module) - before).view(2, -1).norm(dim=1)
    assert steps.tolist() == pytest.approx([0.01, 0.01], rel=0.01)


@pytest.mark.parametrize(("max_epochs", "first"), [(2, 0.04), (-1, 1)])
def test_the_rate_is_monitored_and_is_constant_without_an_end(make, max_epochs, first):
    monitor = LearningRateMonitor("step")
    stop = EarlyStopping("train_loss", min_delta=9, patience=1)
    logging = {"logger": CSVLogger("."), "log_every_n_steps": 1}
    trainer_with(monitor, stop, max_epochs=max_epochs, **logging).fit(make(), LOADER)
    rates = monitor.lrs["lr-Adam"]
    assert (rates[0], max(rates)) == pytest.approx((0.02 * first, 0.02), rel=0.01)


def test_a_recipes_augmentation_reaches_training_alone():
    network, seen = linear(3), {True: [], False: []}
    network.register_forward_pre_hook(lambda net, inputs: seen[net.training].append(inputs[0]))
    module = ovnni.AllVsAllClassifier(network, ovnni.Recipe(augmentation=ovnni.Augmentation(True)))
    trainer_with(max_epochs=1, num_sanity_val_steps=0).fit(module, LOADER, LOADER)
    is_flipped = (torch.cat(seen[True]) == IMAGES[:192].flip(3)).flatten(1).all(1)
    assert 60 < is_flipped.sum() < 132
    assert torch.equal(torch.cat(seen[False]), IMAGES[:192])


@pytest.mark.parametrize("is_changed_mlp", [False, True])
def test_a_checkpoint_of_the_users_own_network_asks_for_it(is_changed_mlp):
    trainer, changed = trainer_with(max_steps=1), mlp()
    changed.layers[1] = nn.GELU()
    trainer.fit(ovnni.AllVsAllClassifier(changed if is_changed_mlp else linear(3)), LOADER)
    trainer.save_checkpoint("own.ckpt")
    with pytest.raises(ovnni.OvnniError, match=r"Pass network=\.\.\."):
        ovnni.AllVsAllClassifier.load_from_checkpoint("own.ckpt")


def test_checkpoints_of_version_0_2_load_and_resume(released_0_2):
    def networks(count, outputs, activation="relu"):
        return [ovnni.Mlp((1, 2, 2), outputs, [4], activation) for _ in range(count)]

    folder, own = released_0_2 / "checkpoints", nn.Sequential(nn.Flatten(), nn.Linear(4, 3))
    saved = {name: torch.tensor(array) for name, array in np.load(folder / "outputs.npz").items()}
    shares = {"class_shares": torch.ones(3) / 3}
    loader = DataLoader(TensorDataset(saved["inputs"], torch.arange(12) % 3), 4)
    for name, kind, given in [
        ("all_vs_all", ovnni.AllVsAllClassifier, {"network": networks(1, 3)[0]}),
        ("separate", ovnni.AllVsAllClassifier, {"network": own}),
        ("ensemble", ovnni.EnsembleClassifier, {"networks": networks(2, 3)}),
        ("sine_ensemble", ovnni.SineEnsembleClassifier, {"networks": networks(2, 3, "sine")}),
        ("one_vs_all", ovnni.OneVsAllClassifier, {"networks": networks(3, 1), **shares}),
    ]:
        module = kind.load_from_checkpoint(folder / f"{name}.ckpt", **given)
        torch.testing.assert_close(module.eval()(saved["inputs"]), saved[name])
        trainer = trainer_with()
        trainer.fit(module.train(), loader, ckpt_path=folder / f"{name}.ckpt")
        assert {int(state["step"]) for state in trainer.optimizers[0].state.values()} == {9}


def test_a_sine_ensemble_starts_from_large_weights_and_needs_a_sine():
    module = ovnni.SineEnsembleClassifier([mlp(activation="sine")], init=ovnni.Init(sigma=2))
    assert float(module.networks[0].layers[0].weight.data.std()) == pytest.approx(2, rel=0.1)
    with pytest.raises(ovnni.OvnniError, match="Sine"):
        ovnni.SineEnsembleClassifier([linear(3)])


def test_each_method_goes_through_its_own_module(tmp_path, monkeypatch):
    fitted = []
    monkeypatch.setattr(PackModule, "on_train_start", lambda self: fitted.append(type(self)))
    train(tmp_path, *TINY, "method=[ovnni,sine_ensemble]")
    expected = {ovnni.AllVsAllClassifier, ovnni.OneVsAllClassifier, ovnni.SineEnsembleClassifier}
    assert set(fitted) == expected


class EpochLog(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_epoch_end(self, trainer, module):
        with open(self.path, "a") as file:  # noqa: PTH123
            print(trainer.current_epoch, end=" ", file=file)


def test_callbacks_come_from_the_config_and_belong_to_the_key(tmp_path):
    overrides = *TINY, "method=[mcp]", "recipe.epochs=5"
    plain = train(tmp_path, *overrides)
    stopping = "lightning.pytorch.callbacks.EarlyStopping"
    stopped = train(
        tmp_path,
        *overrides,
        f"+callbacks.stop={{_target_:{stopping},monitor:validation_loss,min_delta:99,patience:2}}",
        "+callbacks.log={_target_:test_modules.EpochLog,path:epochs.txt}",
        out="stopped",
    )
    assert (tmp_path / "epochs.txt").read_text() == "0 1 2 "
    assert len(stopped.record["members"][0]["curves"]["train_loss"]) == 3
    assert stopped.record["members"][0]["key"] != plain.record["members"][0]["key"]
    assert list(stored_members(plain.store)) == ["all-vs-all"]
    refused = train(tmp_path, "+callbacks.x._target_=pathlib.Path", fails=True)
    assert "not a Lightning callback" in refused.text


def test_one_methods_callbacks_monitor_its_rate_and_save_it(tmp_path):
    kinds = {"rate": "LearningRateMonitor", "best": "ModelCheckpoint"}
    run = train(
        tmp_path,
        *(
            *TINY,
            "method=[mcp,max_logit]",
            "recipe.schedule=constant",
            "recipe.learning_rate=0.001",
        ),
        *(
            f"+method.mcp.recipe.callbacks.{name}._target_=lightning.pytorch.callbacks.{kind}"
            for name, kind in kinds.items()
        ),
    )
    (folder,) = (run.store / "callbacks").iterdir()
    assert {row["lr-Adam"] for row in read_csv(folder / "metrics.csv")} - {""} == {"0.001"}
    module = ovnni.AllVsAllClassifier.load_from_checkpoint(next(folder.glob("checkpoints/*")))
    saved = ovnni.load(run.out / "models/mcp").member_outputs(IMAGES)
    (logits,) = saved.values()
    torch.testing.assert_close(module.eval()(module.preprocessing.normalise(IMAGES)), logits)


def test_compare_takes_callbacks_as_objects():
    def epochs(patience):
        recipe = ovnni.Recipe(9, callbacks=[EarlyStopping("validation_loss", 99, patience)])
        network = ovnni.Architecture("mlp", {"hidden": [4]})
        options = {"network": network, "recipe": recipe, "out": "run", "verbose": False}
        members = ovnni.compare(fake_data.tinted_datasets(), ["ova"], **options).record.members
        return [len(member["curves"]["train_loss"]) for member in members]

    assert (epochs(1), epochs(2)) == ([2] * 3, [3] * 3)
