"""The LightningModules under a plain Trainer, and users' callbacks under ours."""

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ovnni
from ovnni.training.pack_module import PackModule
from running import TINY, stored_members, train

pytestmark = pytest.mark.usefixtures("without_curves")

DIGITS = load_digits(n_class=3)
IMAGES = torch.tensor(DIGITS.images / 16, dtype=torch.float32)[:, None]
LABELS = torch.tensor(DIGITS.target)
RECIPE = ovnni.Recipe(learning_rate=0.02)


def linear(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, outputs))


def sine_network():
    return ovnni.Mlp((1, 8, 8), 3, hidden=[32, 32], activation="sine", dropout=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ovnni.AllVsAllClassifier(linear(3), RECIPE),
        lambda: ovnni.OneVsAllClassifier([linear(1) for _ in range(3)], torch.ones(3) / 3, RECIPE),
        lambda: ovnni.SineEnsembleClassifier([sine_network() for _ in range(2)], RECIPE),
    ],
)
def test_a_module_trains_its_networks_under_a_plain_trainer(make):
    torch.manual_seed(0)
    module, loader = make(), DataLoader(TensorDataset(IMAGES, LABELS), 32, shuffle=True)
    best = ModelCheckpoint(monitor="validation_loss")
    trainer = Trainer(accelerator="cpu", max_epochs=3, callbacks=[best], enable_progress_bar=False)
    trainer.fit(module, loader, loader)
    assert trainer.callback_metrics["train_loss"] < 0.4
    assert (module.eval()(IMAGES).argmax(1) == LABELS).float().mean() > 0.95
    for network, outputs in zip(module.networks, module.all_outputs(IMAGES), strict=True):
        torch.testing.assert_close(network.eval()(IMAGES), outputs, rtol=1e-3, atol=1e-3)
    make().load_state_dict(torch.load(best.best_model_path)["state_dict"])


def test_a_sine_ensemble_starts_from_large_weights_and_needs_a_sine():
    module = ovnni.SineEnsembleClassifier([sine_network()], init=ovnni.Init(sigma=2))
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
