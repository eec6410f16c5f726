"""Labels from tables and folders' names: each is read rightly, or the run stops with the cause."""

import json
from urllib.parse import quote

import numpy as np
import pytest

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER
from ovnni.core.output_kinds import MAP_FOLDERS, OLD_MAPS_MARKER
from ovnni.data.corpus import DataSettings
from ovnni.data.for_model import names_a_class, scoring_plan
from ovnni.data.formats import folder
from ovnni.data.images import index
from ovnni.data.images.listing import walk
from ovnni.data.splits.assembly import assemble
from ovnni.review.image_table import COLUMNS as IMAGE_COLUMNS
from ovnni.tasks.task import PREDICTION_COLUMNS
from ovnni.workflows.suggest import COLUMNS as SUGGESTION_COLUMNS


def photos(root, *names):
    for name in names:
        fake_data.save(fake_data.draws(name).integers(0, 256, (8, 8, 3), "u1"), root / name)


def class_folders(root, *classes, count=5):
    photos(root, *(f"{name}/{number}.png" for name in classes for number in range(count)))


def write_table(path, *rows, heading="file,label"):
    path.write_text("\n".join([heading, *rows]), encoding="utf-8")


def labels_in(root, **options):
    """By each image's path below the root."""
    corpus = folder.load(root, **options)
    corpus.findings.raise_problems()
    return {
        path.relative_to(root).as_posix(): corpus.classes[label]
        for split in corpus.splits.values()
        for path, label in zip(split.sources, split.labels, strict=True)
    }


def plan_of(root):
    return assemble(folder.load(root), DataSettings())


def test_unknown_is_no_class_and_counts_as_unknown_in_tests(tmp_path):
    class_folders(tmp_path, "ant", "bee")
    plain = plan_of(tmp_path)
    class_folders(tmp_path, "Unknown", "no_label", count=6)
    plan = plan_of(tmp_path)
    assert (plan.classes, plan.training.digest) == (("ant", "bee"), plain.training.digest)
    assert plan.held_back.identities == plain.held_back.identities
    unknowns = plan.test.where(plan.test.labels == OUTLIER).sources
    assert {path.parent.name for path in unknowns} == {"Unknown"}
    assert plan.outlier_sets == ["held_out"]
    assert "'Unknown' is never a known class" in plan.notes[0]
    assert "Skipped the 6 images in" in plan.notes[1]

    corpus = folder.load(tmp_path)
    scored = scoring_plan(corpus, corpus.train, plan.classes, plan.preprocessing, {})
    assert (len(scored.test), int((scored.test.labels == OUTLIER).sum())) == (16, 6)
    assert names_a_class(tmp_path, ["wasp"])


def test_unknowns_outside_the_test_split_make_no_outlier_set(tmp_path):
    class_folders(tmp_path, "train/ant", "train/bee", "train/unknown", "test/ant")
    plan = plan_of(tmp_path)
    assert (plan.classes, plan.outlier_sets) == (("ant", "bee"), [])


def test_data_without_a_training_split_is_read_but_cannot_train(tmp_path):
    class_folders(tmp_path, "test/ant", "test/bee", count=1)
    assert labels_in(tmp_path) == {"test/ant/0.png": "ant", "test/bee/0.png": "bee"}
    with pytest.raises(OvnniError, match="has no training images"):
        plan_of(tmp_path)


def test_numbers_sort_as_numbers_and_no_image_changes_its_split(tmp_path, monkeypatch):
    class_folders(tmp_path, "2", "10", "1", "other")
    plan = plan_of(tmp_path)
    assert plan.classes == ("1", "2", "10", "other")
    assert [plan.classes[label] for label in plan.train.labels] == [
        path.parent.name for path in plan.train.sources
    ]
    monkeypatch.setattr(folder, "in_class_order", sorted)
    for role, split in plan_of(tmp_path).splits.items():
        assert split.sources == plan.splits[role].sources


@pytest.mark.parametrize("name", ["mask/crack/0.png", "ground_truth/0_mask.png", "masks/0.jpg"])
def test_a_folder_of_masks_is_no_class(name, tmp_path):
    class_folders(tmp_path, "good", "crack", count=1)
    fake_data.save(255 * np.tri(32, dtype="u1"), tmp_path / name, quality=95)
    assert set(labels_in(tmp_path).values()) == {"good", "crack"}


def test_photos_of_masks_are_a_class(tmp_path):
    class_folders(tmp_path, "mask", "no_mask", count=1)
    assert set(labels_in(tmp_path).values()) == {"mask", "no_mask"}


def test_a_thousand_is_not_one(tmp_path):
    written = ["1", "1.0", "1,000", "1.000", "10", "10,000"]
    photos(tmp_path, *(f"{number}.png" for number in range(6)))
    write_table(tmp_path / "labels.csv", *(f'{n}.0,"{label}"' for n, label in enumerate(written)))
    assert labels_in(tmp_path) == {
        f"{n}.png": name for n, name in enumerate(["1", "1", *written[2:]])
    }


@pytest.mark.parametrize(
    "cell", ["ant bee", '"bee, ant"', "ant|wasp", '"[""ant""]"', '"{""choices"": [""a"", ""b""]}"']
)
def test_a_list_of_labels_stops(cell, tmp_path):
    photos(tmp_path, "a.png", "b.png", "c.png", "d.png")
    rows = ["a,ant", "b,bee", "c,honey bee"]
    write_table(tmp_path / "labels.csv", *rows)
    assert labels_in(tmp_path)["c.png"] == "honey bee"
    write_table(tmp_path / "labels.csv", *rows, f"d,{cell}")
    with pytest.raises(OvnniError, match=r"line 5: .* looks like a list of labels"):
        labels_in(tmp_path)


@pytest.mark.parametrize(
    ("table", "row"), [("labels.csv", "train/b.png,bee"), ("train.csv", "b.png,bee")]
)
def test_a_namesake_never_takes_a_missing_images_label(table, row, tmp_path):
    photos(tmp_path, "train/a.png", "test/b.png")
    write_table(tmp_path / table, "a.png,ant", row)
    with pytest.raises(OvnniError, match=r"line 3: .* is missing, and .*test/b\.png only has its"):
        labels_in(tmp_path)


def test_a_table_overrules_class_folders_only_if_it_is_named(tmp_path):
    photos(tmp_path, "ant/a.png", "bee/b.png", "bee/moved.png")
    write_table(tmp_path / "labels.csv", "a.png,ant", "b.png,bee", "moved.png,ant")
    with pytest.raises(OvnniError, match=r"moved\.png is 'ant' in .*line 4"):
        labels_in(tmp_path)
    assert labels_in(tmp_path, labels="labels.csv")["bee/moved.png"] == "ant"
    write_table(tmp_path / "labels.csv", "ant/a.png,ant", "bee/b.png,bee", "ant/moved.png,ant")
    with pytest.raises(OvnniError, match="If the folders are right, correct or remove the table"):
        labels_in(tmp_path)


def test_label_studios_names(tmp_path):
    photos(tmp_path, "images/Größe 1.png", "images/shot.png", "images/100%25.png")
    rows = [f"/data/local-files/?d={quote('images/Größe 1.png')},ant", "100%25.png,ant"]
    write_table(tmp_path / "project.csv", *rows, "/data/upload/2/0a1b2c3d-shot.png,bee")
    assert labels_in(tmp_path) == {
        "images/Größe 1.png": "ant",
        "images/100%25.png": "ant",
        "images/shot.png": "bee",
    }


@pytest.mark.parametrize("name", ["gone.png", "/" + "x" * 300, "%00%ff", "?d="])
def test_a_row_is_named_even_if_no_row_matches(name, tmp_path):
    photos(tmp_path, "a.png")
    write_table(tmp_path / "labels.csv", f"{name},ant")
    with pytest.raises(OvnniError, match=r"line 2: the image .* is not in"):
        folder.load(tmp_path)


def test_roboflows_columns_of_classes(tmp_path):
    photos(tmp_path, "train/a.png", "train/b.png", "train/c.png", "valid/a.png")
    heading = "filename, ant, bee, Unlabeled"
    rows = ["a.png, 1, 0, 0", "b.png, 0, 0, 1", "c.png, 0, 0, 0"]
    write_table(tmp_path / "train/_classes.csv", *rows, heading=heading)
    write_table(tmp_path / "valid/_classes.csv", "a.png, 0, 1, 0", heading=heading)
    assert labels_in(tmp_path) == {"train/a.png": "ant", "valid/a.png": "bee"}
    assert len(folder.load(tmp_path).validation) == 1
    write_table(tmp_path / "valid/_classes.csv", "a.png, 1, 1, 0", heading=heading)
    with pytest.raises(OvnniError, match="line 2: it marks ant and bee"):
        labels_in(tmp_path)


def test_kaggles_test_table_has_no_labels(tmp_path):
    photos(tmp_path, "train/0.png", "train/1.png", "test/0.png")
    write_table(tmp_path / "train.csv", "0,bus", "1,train", heading="id,label")
    write_table(tmp_path / "test.csv", "0", heading="id")
    write_table(tmp_path / "sample_submission.csv", "0,bus", heading="id,label")
    assert labels_in(tmp_path) == {"train/0.png": "bus", "train/1.png": "train"}


def test_finding_a_namesake_does_not_look_at_the_others(tmp_path, monkeypatch):
    paths = [tmp_path / f"clip{number}/frame.png" for number in range(300)]
    images, folded, fold = index.ImageIndex(tmp_path, paths), [], index._folded
    monkeypatch.setattr(index, "_folded", lambda name: folded.append(name) or fold(name))
    assert images.find("old/clip7/frame.png") == [paths[7]]
    assert len(folded) < 10


@pytest.mark.parametrize("columns", [PREDICTION_COLUMNS, IMAGE_COLUMNS, SUGGESTION_COLUMNS])
def test_a_models_answers_are_no_labels(columns, tmp_path):
    photos(tmp_path, "a.png")
    row = ",".join({"file": "a.png", "label": "ant"}.get(column, "") for column in columns)
    write_table(tmp_path / "any.csv", row, heading=",".join(columns))
    assert not names_a_class(tmp_path, ["ant"])
    with pytest.raises(OvnniError, match="has no class folders"):
        labels_in(tmp_path)
    with pytest.raises(OvnniError, match="holds a model's answers"):
        labels_in(tmp_path, labels="any.csv")


def test_runs_models_and_maps_are_no_images(tmp_path):
    photos(tmp_path, "run/a.png", "masks/b.png", "masks/c.png")
    (tmp_path / "run/run.json").write_text('{"speed": 3}')
    expected = labels_in(tmp_path)
    assert len(expected) == 3
    contents = {
        "first/run.json": json.dumps({"format_version": 1, "results": []}),
        "sweep/0/run.json": json.dumps({"format_version": 1, "results": []}),
        "sweep/report.html": "<title>ovnni: a sweep</title>",
        "shipped/model.json": json.dumps({"format_version": 1, "method": "mcp", "classes": []}),
        "answers/predictions.csv": ",".join(PREDICTION_COLUMNS),
        f"maps/{OLD_MAPS_MARKER}": "",
        f"run/{OLD_MAPS_MARKER}": "",
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    photos(tmp_path, "first/figures/a.png", "sweep/figures/a.png", "sweep/0/figures/a.png")
    photos(tmp_path, *(f"{out}/{maps}/a.png" for out in ("maps", "run") for maps in MAP_FOLDERS))
    (tmp_path / "maps/up").symlink_to(tmp_path / "maps")
    assert labels_in(tmp_path) == expected
    assert folder.load(tmp_path).classes == ["masks", "run"]
    assert len(list(walk(tmp_path))) == 4
