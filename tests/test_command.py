"""`ovnni train` as a person meets it."""

import json

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import open_dict

import fake_data
from ovnni.cli import settings
from ovnni.cli.known_settings import CONF
from ovnni.cli.resolving import resolve
from ovnni.methods import METHODS
from running import (
    TINY,
    assert_results_follow_from_the_records,
    ovnni,
    planned_keys,
    read_csv,
    stored_members,
    train,
    train_in_subprocess,
)

CHOICES = sorted(path.relative_to(CONF).with_suffix("").parts for path in CONF.glob("*/*.yaml"))
EXPERIMENTS = [name for group, name in CHOICES if group == "experiment"]


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", list(overrides), return_hydra_config=True)
    with open_dict(config):
        recipe = config.pop("hydra").runtime.choices.recipe
    return resolve(config, recipe, overrides)


@pytest.mark.parametrize(("group", "name"), CHOICES)
def test_every_config_composes_into_an_experiment(group, name, monkeypatch):
    overrides = [f"{'+' * (group in ('experiment', 'budget'))}{group}={name}"]
    overrides += ["dataset.root=x"] * (name in ("folder", "masks"))
    overrides += ["architecture.name=torch.nn:LazyLinear"] * (name == "custom")
    resolved = composed(*overrides)
    monkeypatch.setattr(
        settings, "read_plan", lambda dataset: settings.imported(dataset["_target_"])
    )
    experiment = settings.read_experiment(resolved)
    assert callable(experiment.plan)
    assert settings.read_hardware(resolved).devices == 1
    if group == "method":
        assert experiment.methods == {name: METHODS[name]}
    if group == "experiment":
        assert experiment.name == name


def test_every_method_has_a_config():
    assert {name for group, name in CHOICES if group == "method"} == set(METHODS)


def test_a_budget_scales_the_experiment_in_any_order_and_yields_to_what_is_typed():
    resolved = composed("recipe.epochs=7", "+budget=laptop", "+experiment=camvid_ovnni")
    assert (resolved["dataset"]["size"], resolved["recipe"]["epochs"]) == ([96, 128], 7)
    assert composed("+experiment=camvid_ovnni")["dataset"]["size"] == [360, 480]


def test_the_default_run_is_quiet_and_a_second_one_trains_nothing(tmp_path):
    first = train_in_subprocess(tmp_path, cold=True)
    lines = [line for line in first.text.splitlines() if line.strip()]
    methods = ["mcp", "ova", "ovnni", "deep_ensemble", "sine_ensemble"]
    expected = (
        "default on digits",
        "Plan: 23",
        "  train",
        "  cost",
        "Training",
        "Method",
        "──",
        *methods,
        "In %",
        "Outputs",
    )
    assert [line for line in lines if not line.startswith(expected)] == []
    for method in methods:
        assert first.results[method, "", "accuracy"] > 0.95
        assert first.results[method, "held_out", "auroc"] > 0.9
    assert list(read_csv(first.out / "results.csv")[0]) == [
        "method",
        "outlier_set",
        "metric",
        "value",
        "low",
        "high",
    ]
    assert "held_out:" in (first.out / "config.yaml").read_text()

    second = train(tmp_path, f"method=[{','.join(methods)},odin]", out="second")
    assert "Plan: 0 members to train, 23 reused" in second.text
    assert first.results.items() <= second.results.items()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method=[mcp,ovni]", "Unknown method 'ovni'. Did you mean 'ovnni'?"),
        ("+experiment=camvid", "Unknown experiment 'camvid'"),
        ("experiment=mnist_sine", "Write +experiment="),
        ("recipe.epoch=3", "no setting 'recipe.epoch'"),
        ("recipe.epochs=many", "recipe.epochs must be a whole number"),
        ("recipe.optimizer=adm", "Did you mean 'adam'?"),
        ("+architecture.widht=3", "Unknown option of the mlp architecture 'widht'"),
        ("dataset.held_out=[seven]", "Unknown class in dataset.held_out 'seven'"),
        ("dataset.held_out=[crème]", "Unknown class in dataset.held_out 'crème'"),
        ("dataset=folder", "Set dataset.root"),
        ("dataset=folder dataset.root=nulle-part-é(1)", "There is no folder nulle-part-é(1)"),
        ("+experiment=camvid_ovnni", "CamVid is not in"),
        ("architecture=enet", "but classification here needs"),
        ("dataset.unlabelled=negative", "needs masks"),
        ("+epochs=50", "Did you mean recipe.epochs?"),
        ("epochs=50", "Did you mean recipe.epochs?"),
        ("+held_out=[3]", "Did you mean dataset.held_out?"),
        ("+paths.stor=x", "Did you mean paths.store?"),
        ("recipe.steps=50", "recipe.steps counts only with recipe.epochs=null"),
        ("+method.mcp.recipe.steps=50", "counts only with method.mcp.recipe.epochs=null"),
        ("recipe.augmentation.flip=no", "flip must be true or false, not 'no'"),
        ("architecture.batch_norm=off", "batch_norm must be true or false"),
        ("dataset.development=no", "development must be true or false"),
        ("trainer.compile=no", "compile must be true or false"),
        ("method=[fast_ovnni] method.fast_ovnni.smooth=no", "smooth must be true or false"),
        ("keep=95", "keep must be a number"),
        ("trainer.accelerator=cuda trainer.devices=99", "The run needs 99 cuda device(s)"),
    ],
)
def test_a_mistake_gets_a_short_message(override, message, tmp_path):
    text = train(tmp_path, *override.split(), fails=True).text
    assert message in text.partition("Error: ")[2]
    assert text.partition("Error")[2].count("\n") == 1


def test_a_diverged_member_is_named_and_its_packmates_are_kept(tmp_path):
    methods = "method=[deep_ensemble,large_init_ensemble]"
    run = train(tmp_path, *TINY, methods, "ensemble_size=2", "init.sigma=1e38", fails=True)
    assert "(4 packed)" in run.text
    assert "relu all-vs-all 1 diverged" in run.text
    assert set(stored_members(run.store)) == {"all-vs-all", "all-vs-all 1"}


def test_a_users_config_never_silently_loses_to_ours(tmp_path):
    (tmp_path / "mine/recipe").mkdir(parents=True)
    (tmp_path / "mine/recipe/mlp.yaml").write_text("epochs: 1")
    assert "Rename yours" in train(tmp_path, "--config-dir", "mine", fails=True).text


def test_a_long_run_on_a_cpu_says_so_early_and_names_the_budget(tmp_path, monkeypatch):
    clock = iter(range(0, 10**9, 100))
    monkeypatch.setattr(
        "ovnni.report.console.time", type("Clock", (), {"monotonic": lambda: next(clock)})
    )
    text = train(tmp_path, *TINY, "method=[mcp]").text
    assert (
        text.index("Training will take about")
        < text.index("+budget=laptop")
        < text.index("done in")
    )


def test_without_outliers_there_is_still_a_model_and_the_run_says_what_is_missing(tmp_path):
    run = train(tmp_path, *TINY, "method=[mcp]", "dataset.held_out=[]")
    assert "Outlier detection was not measured" in run.text
    assert run.results["mcp", "", "known_kept"] == pytest.approx(0.95, abs=0.06)
    records = np.load(run.out / "records/mcp.npy")
    gaps = (records["label"] == records["truth"]) - records["confidence"]
    bins = (15 * records["confidence"]).astype(int).clip(max=14)
    ece = abs(np.bincount(bins, gaps)).sum() / len(gaps)
    assert run.results["mcp", "", "ece"] == pytest.approx(ece, abs=1e-4)


def test_a_trunks_features_are_computed_once_and_again_if_damaged(tmp_path):
    fake_data.class_folders(tmp_path / "pets", 8, 3)
    overrides = "dataset=folder", "dataset.root=pets", "+budget=smoke", "trunk.model=test_resnet"
    first = train(tmp_path, *overrides)
    files = {path: path.stat().st_mtime_ns for path in first.store.glob("features/*.features")}
    damaged = max(files, key=lambda path: path.stat().st_size)
    damaged.write_bytes(b"1234" + damaged.read_bytes()[4:])
    second = train(tmp_path, *overrides, out="second")
    assert f"{damaged} are damaged" in second.text
    assert [path for path in files if path.stat().st_mtime_ns != files[path]] == [damaged]
    assert second.results == first.results
    assert "thresholds are extrapolated" in first.text


@pytest.fixture(scope="module")
def public_data(tmp_path_factory):
    top = tmp_path_factory.mktemp("public")
    for write in (
        fake_data.camvid,
        fake_data.streethazards,
        fake_data.bdd,
        fake_data.cifar10,
        fake_data.mnist,
    ):
        write(top / "data")
    return top


def smoke(name):
    return f"+experiment={name}", "+budget=smoke", "bootstrap=2", "ensemble_size=2"


def released_keys(release, name):
    return json.loads((release / "experiment_keys.json").read_text())[name]


@pytest.mark.xdist_group("public")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_plans_the_members_of_0_2_0(name, public_data, released_0_2, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # The release's keys are float32's.
    assert planned_keys(public_data, *smoke(name)) == released_keys(released_0_2, name)


@pytest.mark.xdist_group("public")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs_at_the_smoke_budget(name, public_data, released):
    as_then = "recipe.one_vs_all_decay=null"  # The changelog's way to reuse 0.1.0's members.
    run = train(public_data, *smoke(name), as_then, out=name)
    keys = sorted(member["key"] for member in run.record["members"])
    if name not in ("camvid_fast", "sine_abstention"):  # Their trunk and images have changed.
        assert keys == released_keys(released, name)
    assert "smoke budget" in (run.out / "report.html").read_text()
    assert sorted(run.record["figures"]) == sorted(
        path.name for path in run.out.glob("figures/*.png")
    )
    for method in composed(f"+experiment={name}").get("method", {}):
        assert_results_follow_from_the_records(run, method)


@pytest.mark.xdist_group("public")
def test_the_ablation_shares_the_all_vs_all_member_and_every_table_says_what_it_is(public_data):
    overrides = "+experiment=camvid_ovnni", "+budget=smoke", "method=[ovnni_joint]"
    train(public_data, *overrides)
    run = train(public_data, *overrides, "dataset.unlabelled=negative")
    assert "Plan: 1 members to train, 1 reused" in run.text
    assert "ABLATION" in run.text
    assert run.results["ovnni_joint", "", "ablation_unlabelled_negative"] == 1
    for name, start in {"tables.md": "## ", "tables.tex": r"\begin{table}"}.items():
        text = (run.out / name).read_text()
        assert text.count("ABLATION") == text.count(start) > 3


def test_help_lists_the_commands_and_the_experiments():
    assert "predict" in ovnni("--help").text
    assert "camvid_ovnni" in ovnni("train", "--help").text


def test_a_setting_of_ones_own_may_feed_others():
    assert composed("+width=7", "architecture.hidden=['${width}']")["architecture"]["hidden"] == [7]
