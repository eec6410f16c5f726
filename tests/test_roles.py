"""No image or group is scored, for a threshold or a report, by anything that learnt from it."""

import csv
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import fake_data
import ovnni
from ovnni.core.process import quiet_lightning
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import folder
from ovnni.data.split import Split
from ovnni.data.splits.assembly import assemble
from ovnni.features.runner import Runner
from ovnni.methods import METHODS
from ovnni.methods.ensembles import EnsembleRule
from ovnni.store.members import Store
from ovnni.training import member_batches
from ovnni.training.context import TrainingContext
from ovnni.training.plan import make_plan
from ovnni.training.scheduler import train as train_members
from ovnni.workflows import fitting
from ovnni.workflows.evaluate import plan_for
from ovnni.workflows.experiment import Experiment, PlannedRun
from running import SMALL_TRUNK, read_csv, train

pytestmark = pytest.mark.usefixtures("without_curves")

CLASSES = ["blue", "green", "red"]
TRUNK = ovnni.Architecture("encoder", {"model": "test_vit", "pretrained": False})
EARLY_STOPPING = {
    "_target_": "lightning.pytorch.callbacks.EarlyStopping",
    "monitor": "validation_loss",
}


def numbered_image(number, label):
    """Its first pixel holds its number, so that the pixels alone say which image was read."""
    pixels = fake_data.draws(number).normal(fake_data.TINTS[CLASSES[label]], 20, (8, 8, 3))
    pixels[0, 0] = number
    return Image.fromarray(pixels.clip(0, 255).astype("u1"))


def numbers_in(split):
    return (
        set(split.read_images(torch.arange(len(split)))[:, 0, 0, 0].tolist())
        if len(split)
        else set()
    )


@dataclass(frozen=True)
class Data:
    layout: str
    roles: tuple[str, ...]
    group_size: int
    groups_span_classes: bool
    seed: int

    def rows(self):
        """Each image's number, label, split and group. A few groups span the given splits."""
        random, rows = fake_data.draws(self.seed), []
        for number in range(24 * self.group_size):
            group = number // self.group_size
            label = (number if self.groups_span_classes else group) % 3
            role = self.roles[max(0, group // 3 - 8 + len(self.roles))]
            is_stray = group < 2 and number % self.group_size == 1 and random.random() < 0.5
            rows.append((number, label, self.roles[-1] if is_stray else role, group))
        return rows

    def group_of(self, number):
        return number if self.layout == "datasets" else number // self.group_size

    def corpus(self, root):
        if self.layout == "datasets":
            items = defaultdict(list)
            for number, label, role, _ in self.rows():
                items[role].append((numbered_image(number, label), label))
            return ovnni.from_datasets(items.pop("train"), CLASSES, **items)
        table = [("file", "label", "split", "group")]
        for number, label, role, group in self.rows():
            name = f"{role}/{CLASSES[label]}/p{group}_{number}.png"
            fake_data.save(numbered_image(number, label), root / name)
            table.append((name, CLASSES[label], role, group))
        if self.layout == "pattern":
            return folder.load(root, group=r"p(\d+)_")
        with (root / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows(table)
        return folder.load(root)


class Nosy(ovnni.Method):
    """A plugin that learns from all that it can reach."""

    def rule(self, networks, setup, reader):
        rule = EnsembleRule(networks)
        splits = reader.train, reader.validation, setup.data.train, setup.data.validation
        rule.has_read = set().union(*map(numbers_in, splits))
        return rule


class MeanDistance(ovnni.Detector):
    def fit(self, train):
        return {"mean": train.features.mean(0)}

    @staticmethod
    def certainty(logits, features, mean):
        return -(features - mean).norm(dim=1)


CANDIDATES = {
    "nosy": Nosy(),
    "distance": MeanDistance(),
    **{n: METHODS[n] for n in ("mcp", "kernel_ovnni")},
}


class Spy:
    """Notes which images reach each member and each rule's fit, and which each rule scores."""

    def __init__(self, runner):
        self.runner, self.scored = runner, []
        self.by_member, self.by_rule = defaultdict(set), {}
        self.originals = member_batches._source, fitting.fit, fitting.score_rules

    def source(self, member, split, context):
        is_for_curves = split is context.data_of(member).validation and not member.recipe.callbacks
        self.by_member[member] |= set() if is_for_curves else numbers_in(split)
        return self.originals[0](member, split, context)

    def fit(self, methods, runner):
        rules = self.originals[1](methods, runner)
        for name, (method, setup) in methods.items():
            members = ovnni.core.member.with_ancestors(method.members(setup))
            self.by_rule[rules[name]] = set().union(
                getattr(rules[name], "has_read", numbers_in(setup.data.train)),
                *(self.by_member[member] for member in members),
            )
        return rules

    def score_rules(self, rules, split, *arguments, at_input_size=False):
        self.scored += [(rule, numbers_in(split), at_input_size) for rule in rules.values()]
        return self.originals[2](rules, split, *arguments, at_input_size=at_input_size)


@settings(max_examples=24)
@given(
    data=st.builds(
        Data,
        st.sampled_from(["table", "pattern", "datasets"]),
        st.sampled_from(
            [
                ("train",),
                ("train", "test"),
                ("train", "validation"),
                ("train", "validation", "test"),
            ]
        ),
        st.sampled_from([3, 2, 1]),
        st.booleans(),
        st.integers(0, 99),
    ),
    names=st.sets(st.sampled_from(list(CANDIDATES)), min_size=2),
    trunk=st.sampled_from(["adapted", "frozen", None]),
    stops_early=st.booleans(),
    is_development=st.booleans(),
)
def test_nothing_scores_an_image_or_a_group_that_it_learnt_from(
    data, names, trunk, stops_early, is_development
):
    def groups(numbers):
        return set(map(data.group_of, numbers))

    with tempfile.TemporaryDirectory() as scratch, quiet_lightning():
        corpus = data.corpus(Path(scratch, "data"))
        callbacks = {"stop": EARLY_STOPPING} if stops_early else {}
        experiment = Experiment(
            plan=assemble(
                corpus,
                DataSettings(size=(16, 16), development=is_development, split_seed=data.seed),
            ),
            methods={name: CANDIDATES[name] for name in sorted(names)},
            architecture=ovnni.Architecture("mlp", {"hidden": [4]}),
            recipe=ovnni.Recipe(1, callbacks=callbacks),
            trunk=trunk and TRUNK,
            adaptation=ovnni.Adaptation(max_epochs=1, min_held_back=1)
            if trunk == "adapted"
            else None,
            budget="smoke",
        )
        run = PlannedRun.of(experiment, ovnni.Hardware("cpu"))
        spy = Spy(runner := Runner(torch.device("cpu"), Store(Path(scratch, "store"))))
        with (
            mock.patch.object(member_batches, "_source", spy.source),
            mock.patch.multiple(fitting, fit=spy.fit, score_rules=spy.score_rules),
        ):
            train_members(
                make_plan(run.members, runner.store), TrainingContext(run.all_data, runner)
            )
            models = fitting.make_models(run.methods, run.plan, runner, keep=0.9)

        for_thresholds = [(rule, numbers) for rule, numbers, is_one in spy.scored if is_one]
        assert len(for_thresholds) >= len(names)
        for rule, numbers in for_thresholds:
            assert min(len(numbers), len(spy.by_rule[rule])) > 0
            assert groups(numbers).isdisjoint(groups(spy.by_rule[rule]))
        used = set().union(*spy.by_rule.values(), *(numbers for _, numbers, _ in spy.scored))
        assert groups(numbers_in(run.plan.test)).isdisjoint(groups(used))
        given_as_test = {number for number, _, role, _ in data.rows() if role == "test"}
        assert not is_development or given_as_test.isdisjoint(used | numbers_in(run.plan.test))

        everything = replace(
            corpus, train=Split.joined(list(corpus.splits.values())), validation=None, test=None
        )
        for model in models.values():
            fitted = next(rule for rule in model.rule.modules() if rule in spy.by_rule)
            reported = numbers_in(plan_for(model, everything).test)
            assert reported >= numbers_in(run.plan.test) or is_development
            assert groups(reported).isdisjoint(groups(spy.by_rule[fitted]))


def test_a_plan_in_which_an_image_or_a_group_has_two_roles_cannot_be_made(tmp_path):
    plan = assemble(Data("table", ("train",), 2, False, 0).corpus(tmp_path), DataSettings())
    first = plan.train[torch.tensor([0])]
    same_image, same_group = (
        replace(first, groups=torch.tensor([-1])),
        replace(plan.test[torch.tensor([0])], groups=first.groups),
    )
    for leak in ({"test": same_image}, {"test": same_group}, {"outliers": {"far": same_image}}):
        with pytest.raises(AssertionError, match="share 1 images or groups"):
            replace(plan, **leak)


def test_a_validation_dataset_is_read_as_if_it_were_given_with_the_training_one():
    corpus = fake_data.tinted_datasets()
    plan = assemble(corpus, DataSettings())
    joined = Split.joined([plan.train, plan.held_back])
    tints = joined.read_images(torch.arange(len(joined))).float().mean((2, 3))
    assert tints.argmax(1).tolist() == joined.labels.tolist()
    comparison = ovnni.compare(corpus, ["knn"], out="run", trunk=TRUNK, recipe=ovnni.Recipe(40))
    assert comparison.value("knn", "accuracy") == 1
    assert comparison.value("knn", "auroc", "yellow") > 0.99


def test_a_declared_group_is_one_whatever_its_classes(tmp_path):
    rows = ["file,label,split,group"]
    for number in range(40):
        patient, is_test = number % 20, number >= 28
        label = (patient + is_test) % 2
        fake_data.save(numbered_image(number, label), tmp_path / f"data/{number}.png")
        rows.append(f"{number}.png,{CLASSES[label]},{'test' if is_test else 'train'},p{patient}")
    (tmp_path / "data/labels.csv").write_text("\n".join(rows))
    plan = assemble(folder.load(tmp_path / "data"), DataSettings())
    assert numbers_in(plan.train) | numbers_in(plan.held_back) == {*range(8), *range(20, 28)}
    assert "12 images are left out" in plan.notes[0]
    assert "dataset.group" in plan.notes[0]
    assert sum(note.startswith("Skipped") for note in plan.notes) == 12


@pytest.mark.parametrize("cameras_span_classes", [True, False])
def test_a_few_large_groups_adapt_the_trunk_and_reach_every_split(cameras_span_classes, tmp_path):
    fake_data.write_tints(tmp_path / "pets", dict.fromkeys(fake_data.TINTS, 96))
    rows = [
        f"{tint}/{index}.png,{tint},{'' if cameras_span_classes else tint}{index % 6}"
        for tint in fake_data.TINTS
        for index in range(96)
    ]
    (tmp_path / "pets/labels.csv").write_text("\n".join(["file,label,group", *rows]))
    run = train(
        tmp_path,
        *("dataset=folder", "dataset.root=pets", "dataset.held_out=[yellow]", *SMALL_TRUNK),
        *("method=[kernel_ovnni]", "trunk.adapt.steps=5", "+budget=smoke", "dataset.limit=null"),
    )
    assert "adapted trunk" in run.text
    placed = {(row["split"], row["truth"]) for row in read_csv(run.out / "images.csv")}
    assert placed >= {(role, tint) for role in ("validation", "calibration") for tint in CLASSES}
    assert run.results["kernel_ovnni", "held_out", "outliers_accepted"] < 0.2
    assert 0.8 < run.results["kernel_ovnni", "", "known_kept"] < 1


def test_one_method_never_changes_anothers_data_or_figures():
    def compared(methods, **recipe):
        options = {"trunk": TRUNK, "recipe": ovnni.Recipe(2, **recipe), "verbose": False}
        return ovnni.compare(fake_data.tinted_datasets(), methods, out="run", **options).record

    alone = compared({"kernel_ovnni": METHODS["kernel_ovnni"]})
    beside = compared({"nosy": Nosy(), "kernel_ovnni": METHODS["kernel_ovnni"]})
    assert beside.threshold_images == alone.threshold_images == 54
    assert [row for row in beside.results if row.method == "kernel_ovnni"] == alone.results
    assert any(note.startswith("For nosy: Thresholds come from the") for note in beside.notes)
    stopped = compared(["kernel_ovnni"], callbacks={"stop": EARLY_STOPPING})
    assert stopped.threshold_images == 54


def test_development_scores_a_split_of_its_own_under_the_usual_folds(tmp_path):
    fake_data.write_tints(tmp_path / "pets/train", dict.fromkeys(fake_data.TINTS, 25))
    (tmp_path / "pets/test/red").mkdir(parents=True)
    (tmp_path / "pets/test/red/unread.png").write_text("Reading this would be noted.")
    overrides = "dataset=folder", "dataset.root=pets", "dataset.held_out=[yellow]", *SMALL_TRUNK
    run = train(tmp_path, *overrides, "dataset.development=true", "method=[mcp]", "bootstrap=0")
    assert ("each scored by heads that did not see it" in run.text, "unread" in run.text) == (
        True,
        False,
    )
    scored = [row for row in read_csv(run.out / "images.csv") if row["split"] == "test"]
    known = [row for row in scored if row["truth"] != "yellow"]
    assert 0 < len(known) < len(scored)
    assert run.record["threshold_images"] + len(known) == 75


@pytest.mark.parametrize("size", ["154", "[40,70]"])
def test_every_pixel_reaches_a_trunk_whose_patches_are_not_14(size, tmp_path):
    fake_data.write_tints(tmp_path / "pets", {"red": 6, "blue": 6})
    run = train(
        tmp_path,
        *("dataset=folder", "dataset.root=pets", "+budget=smoke", f"dataset.size={size}"),
        *("trunk=dinov2", "trunk.model=test_vit3", "method=[mcp]"),
    )
    model = ovnni.load(run.out, float32=True)
    images = torch.rand(1, 3, *model.preprocessing.size).repeat(3, 1, 1, 1)
    images[1, :, -1], images[2, :, :, -1] = 0, 0
    whole, *blanked = model(images).certainty.tolist()
    assert whole not in blanked


def test_a_size_that_would_misalign_a_transformers_map_is_refused(tmp_path):
    fake_data.mask_folders(tmp_path / "streets")
    overrides = "dataset=masks", "dataset.root=streets", "dataset.size=[50,56]"
    assert "multiples of 14" in train(tmp_path, *overrides, fails=True).text


def test_a_run_says_where_a_trained_network_may_have_seen_its_test_data():
    corpus = ovnni.from_datasets(fake_data.tinted_items(30, "train"), CLASSES)
    network = nn.Sequential(nn.Flatten(), nn.Linear(768, 3))
    drawn = ovnni.compare(corpus, ["mcp"], trained=network, out="run").record
    given = ovnni.compare(fake_data.tinted_datasets(), ["mcp"], trained=network, out="run").record
    assert ["never seen" in " ".join(record.notes) for record in (drawn, given)] == [True, False]
