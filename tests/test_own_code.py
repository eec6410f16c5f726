"""A researcher's own loss, activation and initialiser, and a store that never serves stale work."""

import argparse
import os
import sys
from dataclasses import replace
from functools import partial
from importlib import invalidate_caches
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch import nn
from torch.nn import functional as F

import fake_data
import ovnni
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.targets import as_target
from ovnni.report.console import Console
from ovnni.report.page import find_runs, seed_groups
from ovnni.store.members import Store, read_entry
from ovnni.store.origins import watched_reads
from running import ROOT, TINY, planned_keys, stored_members, train

pytestmark = pytest.mark.usefixtures("without_curves")
IDEA = ROOT / "examples/own_idea"
SMALL = (*TINY, "dataset.limit=120")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules of the user's. Each is then imported anew, as in a new process."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    written = set()

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        written.update(sources)
        for name in written:
            sys.modules.pop(name, None)
        invalidate_caches()

    yield write
    write()
    vars(watched_reads()).update(files={}, readers={}, written=set(), untraceable=set())


def trained(run):
    return int(run.text.partition("Plan: ")[2].split()[0])


def test_an_idea_stands_beside_its_baselines_and_ships(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(IDEA)
    config = "--config-dir", IDEA / "conf"
    sizes = [f"++method.{name}_ensemble.size=2" for name in ("sine", "snake")]
    run = train(tmp_path, *SMALL, *sizes, "+experiment=own_idea", "save_outputs=true", *config)
    accuracy = {key[0]: value for key, value in run.results.items() if key[2] == "accuracy"}
    assert set(accuracy) == {"mcp", "ovnni", "sine_ensemble", "focal_ovnni", "snake_ensemble"}
    assert set(run.record["code"]) == {"idea", "idea:focal", "idea:snake"}

    plain, focal = (np.load(run.out / f"records/{m}.outputs.npz") for m in ("ovnni", "focal_ovnni"))
    members = [key for key in plain if key.startswith("logits/")]
    focal_members = [key for key in focal if key.startswith("logits/")]
    assert (plain[members[0]] == focal[focal_members[0]]).all()
    assert not np.allclose(plain[members[1]], focal[focal_members[1]])
    one_vs_all = torch.tensor(np.hstack([plain[key] for key in members[1:]]))
    product = one_vs_all.sigmoid() * torch.tensor(plain[members[0]]).softmax(1)
    np.testing.assert_allclose(np.exp(plain["log_scores"]), product, rtol=1e-4)
    records = np.load(run.out / "records/ovnni.npy")
    np.testing.assert_allclose(plain["certainty"], records["certainty"], atol=1e-5)
    is_known = plain["outlier_set"] == ""
    right = plain["log_scores"].argmax(1) == plain["truth"]
    assert right[is_known].mean() == pytest.approx(accuracy["ovnni"])

    with pytest.raises(ovnni.OvnniError, match=r"needs the code 'idea\.snake'"):
        ovnni.load(run.out / "models/snake_ensemble")
    model, images = (
        ovnni.load(run.out / "models/snake_ensemble", allow_imports=True),
        torch.rand(2, 1, 8, 8),
    )
    first, _, last = model.rule.networks[0].body.layers
    hidden = first(2 * images.flatten(1) - 1)
    expected = last(hidden + hidden.sin() ** 2)
    torch.testing.assert_close(next(iter(model.member_outputs(images).values())), expected)


def weighted_bce(logits, targets, shares):
    weights = (targets - shares).abs()
    return F.binary_cross_entropy_with_logits(logits, targets, weights)


@pytest.mark.parametrize("grid", [(), (3, 2)])
def test_our_losses_written_by_a_user_give_our_values(grid):
    draws = torch.manual_seed(0)
    inputs = torch.randn(20, 5, *grid, generator=draws)
    labels = torch.tensor([0, 1, 2, VOID, OUTLIER])[torch.randint(5, (20, *grid), generator=draws)]
    ensemble, binary = ([ovnni.Mlp((5,), outputs, [4]) for _ in range(3)] for outputs in (3, 1))
    own = ovnni.Recipe(loss=nn.CrossEntropyLoss(reduction="none"), one_vs_all_loss=weighted_bce)
    shares = torch.tensor([0.5, 0.3, 0.2])
    for make in (
        lambda recipe: ovnni.EnsembleClassifier(ensemble, recipe),
        lambda recipe: ovnni.EnsembleClassifier(
            ensemble, replace(recipe, class_weights=True), shares
        ),
        lambda recipe: ovnni.OneVsAllClassifier(binary, shares, recipe),
    ):
        expected = make(ovnni.Recipe()).loss(inputs, labels)
        torch.testing.assert_close(make(own).loss(inputs, labels), expected)
        assert make(own).loss(inputs, torch.full_like(labels, VOID)).mean() == 0


def test_an_initialiser_draws_each_members_own_weights(tmp_path):
    orthogonal = "recipe.initialiser={_target_:torch.nn.init.orthogonal_,gain:2}"
    run = train(tmp_path, *SMALL, orthogonal, "recipe.learning_rate=0", "method=[ova]")
    first, second, *_ = (
        entry.part("weights")["layers.0.weight"] for entry in stored_members(run.store).values()
    )
    torch.testing.assert_close(first @ first.T, 4 * torch.eye(16), atol=1e-4, rtol=0)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("recipe.loss=focal", "Write recipe.loss as {_target_"),
        ("recipe.loss={_target_:absent.focal}", "on PYTHONPATH"),
        ("recipe.loss={_target_:torch.nn.CrossEntropyLoss,gama:2}", "argument 'gama'"),
        ("recipe.one_vs_all_loss={_target_:torch.nn.BCEWithLogitsLoss}", "would change nothing"),
        ("recipe.loss={_target_:torch.nn.BCEWithLogitsLoss}", "fails on logits ("),
        ("recipe.initialiser={_target_:builtins.repr}", "changed no weight"),
        ("+init._target_=torch.nn.init.eye_", "goes in recipe.initialiser"),
    ],
)
def test_a_wrong_choice_is_named(tmp_path, setting, message):
    assert message in train(tmp_path, *SMALL, "method=[mcp]", setting, fails=True).text


PLUGIN = """
import lightning, numpy, torch.nn.functional as F

def loss(logits, labels):
    import own_helper
    return F.cross_entropy(logits, labels, reduction="none", **own_helper.OPTIONS)

class Shrink(lightning.Callback):
    def __init__(self):
        self.factor = float(numpy.loadtxt("factor.txt"))

    def on_train_epoch_end(self, trainer, module):
        for weights in module.networks[0].parameters():
            weights.data *= {plugin} * self.factor
        with open("log.txt", "a") as log:
            print(trainer.current_epoch, file=log)
"""


def test_a_shared_store_gives_a_fresh_ones_figures_whatever_is_edited(tmp_path, write):
    """Each thing is edited and later put back, in a seeded order."""
    choices = {
        "rate": (0.01, 0.02),
        "image": ("red", "blue"),
        "plugin": (0.9, 0.8),
        "helper": (0.0, 0.3),
        "factor": (1.0, 0.7),
    }
    fake_data.write_tints(tmp_path / "pets", {"red": 16, "green": 16})
    fresh = {}

    def figures(state, store):
        now = {name: choices[name][index] for name, index in state.items()}
        write(
            own_plugin=PLUGIN.format(**now),
            own_helper=f"OPTIONS = dict(label_smoothing={now['helper']})",
        )
        Path("factor.txt").write_text(str(now["factor"]))
        for number in range(4):
            pixels = fake_data.draws(number).normal(fake_data.TINTS[now["image"]], 20, (16, 16, 3))
            fake_data.save(pixels.clip(0, 255).astype("u1"), tmp_path / f"pets/red/{number}.png")
        run = train(
            tmp_path,
            *(*TINY, "dataset=folder", "dataset.root=pets", "trunk=none", "dataset.size=[4,4]"),
            *("method=[confidnet]", f"recipe.learning_rate={now['rate']}", f"paths.store={store}"),
            *("recipe.loss={_target_:own_plugin.loss}", "+callbacks.x._target_=own_plugin.Shrink"),
        )
        return (run.out / "results.csv").read_text(), run

    state = dict.fromkeys(choices, 0)
    fresh[str(state)], _ = figures(state, "shared")
    assert trained(figures(state, "shared")[1]) == 0
    for step, name in enumerate(fake_data.draws("edits").permutation([*choices, *choices])):
        state[name] = 1 - state[name]
        if str(state) not in fresh:
            results, _ = figures(state, f"fresh{step}")
            assert results not in fresh.values()
            fresh[str(state)] = results
        results, run = figures(state, "shared")
        assert (name, results) == (name, fresh[str(state)])
        assert name != "factor" or not trained(run) or "factor.txt, which has changed" in run.text


@pytest.mark.parametrize(
    ("plugin", "helper"),
    [
        ("import own_helper\ndef f(x): return own_helper.g(x)", "def g(x): return {} * x"),
        (
            "from own_helper import C\ndef f(x): return C.rate * x",
            "class K: pass\nC = K()\nC.rate = {}",
        ),
        ("from own_helper import make\nf = make()", "def make(n={}): return lambda x: n * x"),
        ("import own_helper\ndef f(x): return x", "import torch\ntorch.unused_setting = {}"),
        ("import own_helper\nf = own_helper.T['a']", "T = {{'a': lambda x: [{} * y for y in x]}}"),
    ],
)
def test_a_key_follows_a_helper_however_it_is_reached(write, plugin, helper):
    def source(value, comment=""):
        write(own_plugin=plugin, own_helper=comment + helper.format(value))
        return as_target({"_target_": "own_plugin.f"}, "f").source

    assert source(2) == source(2, "# A comment.\n") != source(3)


@pytest.mark.parametrize(
    "script",
    [
        "args = argparse.Namespace(s={0})\ndef f(x): return args.s * x",
        "config = OmegaConf.create(dict(s={0}))\ndef f(x): return config.s * x",
        "from sklearn.svm import SVC\nsvm = SVC(tol={0})\ndef f(x): return svm.tol * x",
        "f = nn.Sequential(nn.CrossEntropyLoss(label_smoothing={0}))",
        "inner = partial(F.cross_entropy, label_smoothing={0})\ndef f(x): return inner(x)",
        "act = F.relu if {0} else F.gelu\ndef f(x): return act(x)",
        "a, b = {0}, 1 - {0}\ndef f(x): return a * x + b",
        "os.environ['OWN_S'] = '{0}'\nenv = lambda n: os.getenv(n)\ndef f(x): return env('OWN_S')",
    ],
)
def test_a_key_follows_a_scripts_settings_wherever_they_are_held(script, monkeypatch):
    def source(value):
        names = {"__name__": "__main__", "argparse": argparse, "os": os, "OmegaConf": OmegaConf}
        names |= {"nn": nn, "F": F, "partial": partial}
        exec(script.format(value), names)
        return as_target(names["f"], "f").source

    monkeypatch.setenv("OWN_S", "")
    assert source(0) == source(0) != source(1)


@pytest.mark.parametrize("path", ["'scale.txt'", "Path(__file__).with_name('scale.txt')"])
def test_two_projects_that_share_a_store_read_their_own_files(tmp_path, write, monkeypatch, path):
    source = f"""
from pathlib import Path
def scale(network): next(network.parameters()).mul_(float(Path({path}).read_text()))
"""
    runs = []
    for scale in ("2", "3"):
        (tmp_path / scale).mkdir()
        monkeypatch.chdir(tmp_path / scale)
        monkeypatch.syspath_prepend(tmp_path / scale)
        monkeypatch.delitem(sys.modules, "own_scale", raising=False)
        Path("own_scale.py").write_text(source)
        Path("scale.txt").write_text(scale)
        own = "recipe.initialiser={_target_:own_scale.scale}"
        runs.append(trained(train(tmp_path, *SMALL, "method=[mcp]", own)))
    del sys.modules["own_scale"]
    assert runs == [1, 1]


def test_a_file_edited_after_its_import_keeps_the_key_of_the_code_that_runs(write):
    def source():
        return as_target({"_target_": "own_plugin.f"}, "f").source

    write(own_plugin="def f(x): return 2 * x")
    before = source()
    Path("own_plugin.py").write_text("def f(x): return 30 * x")
    still_loaded = source()
    write()
    assert before == still_loaded != source()


def test_a_networks_key_follows_a_helper_that_only_later_steps_call(tmp_path, write):
    plugin = """
import torch, own_helper
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(own_helper.noisy(x.flatten(1)) if len(x) > 9 else x.flatten(1))
def make(outputs): return Net(64, outputs)
"""
    keys = []
    for scale in (1, 1, 2):
        write(own_plugin=plugin, own_helper=f"def noisy(x): return {scale} * x")
        own = "architecture=custom", "architecture.name=own_plugin:make"
        keys.append(planned_keys(tmp_path, *own, "method=[mcp]"))
    assert keys[0] == keys[1] != keys[2]


def test_what_cannot_be_known_is_trained_again_with_the_reason(tmp_path, write):
    source = """
import lightning, sqlite3
class Ask(lightning.Callback):
    def on_train_start(self, *_): sqlite3.connect(":memory:").close()
"""
    for _ in range(2):
        write(own_plugin=source)
        run = train(tmp_path, *SMALL, "method=[mcp]", "+callbacks.x._target_=own_plugin.Ask")
    assert (trained(run), "since your code opened a database" in run.text) == (1, True)


def test_two_versions_of_a_detector_are_no_seeds_and_the_old_model_says_so(tmp_path, write):
    source = """
import ovnni
class Top(ovnni.Detector):
    @staticmethod
    def certainty(logits, features): return {}
"""
    top = *SMALL, "method=[mcp]", "+method.top._target_=own_plugin.Top"
    for seed, formula in enumerate(["logits.amax(1)", "logits.amax(1)", "-logits.amax(1)"]):
        write(own_plugin=source.format(formula))
        train(tmp_path, *top, f"seed={seed}", out=f"runs/{seed}")
    assert [len(group) for group in seed_groups(find_runs([Path("runs")])).values()] == [2, 1]
    with pytest.raises(ovnni.OvnniError, match=r"has changed since it was saved \(own_plugin"):
        ovnni.load("runs/0/models/top", allow_imports=True)
    write(own_plugin=source.format("logits.max(1).values"))
    assert ovnni.load("runs/0/models/top", allow_imports=True).method == "top"


def test_features_and_heads_belong_to_the_weights_that_made_them(tmp_path, monkeypatch):
    """A member that is trained again on another processor has other weights under its key."""
    heads, write = (*SMALL, "method=[ovnni_heads]"), Store.write

    def write_other_weights(store, member, parts, info):
        weights = {name: 1.5 * value for name, value in parts["weights"].items()}
        write(store, member, parts if member.trunk else {"weights": weights}, info)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", write_other_weights)
        other = train(tmp_path, *heads, out="other")
    for path in Store(other.store).files("members"):
        if read_entry(path).info["name"] == "all-vs-all":
            path.unlink()
    again, fresh = train(tmp_path, *heads), train(tmp_path, *heads, "paths.store=fresh", out="new")
    assert again.results == fresh.results != other.results


@pytest.mark.parametrize("is_changed", [True, False])
def test_masks_edited_during_a_run_stop_it_and_nothing_is_stored(tmp_path, monkeypatch, is_changed):
    def save_masks_again(*_):
        for path in tmp_path.glob("streets/train/masks/*"):
            path.chmod(0o600)
            if is_changed:
                Image.open(path).rotate(180).save(path)

    fake_data.mask_folders(tmp_path / "streets")
    monkeypatch.setattr(Console, "planned", save_masks_again)
    run = train(
        tmp_path,
        *("dataset=masks", "dataset.root=streets", "dataset.size=[16,24]", "trunk=none"),
        *("architecture=custom", "architecture.name=tiny_networks:strided_segmenter"),
        *("recipe=finetune", "recipe.epochs=1", "method=[mcp]", "bootstrap=0"),
        fails=is_changed,
    )
    assert ("has changed since this run read it" in run.text) == is_changed
    assert bool(Store(run.store).files("members")) != is_changed
