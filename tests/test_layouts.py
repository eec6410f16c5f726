"""Folders and tables of labelled images, as people lay them out."""

import shutil

import numpy as np
import pytest

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import folder
from ovnni.data.splits.assembly import assemble
from running import ovnni as command


def understood(root, **options):
    plan = assemble(folder.load(root, **options), DataSettings(size=(8, 8)))
    splits = plan.train, plan.validation, plan.calibration, plan.test
    return plan.classes, [split.digest(None) for split in splits]


@pytest.fixture
def clean(tmp_path):
    fake_data.class_folders(tmp_path / "clean", 8, 2)
    shutil.copytree(tmp_path / "clean", tmp_path / "odd")
    return understood(tmp_path / "clean")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("Train", "testA"),
    ],
)
def test_split_folders_under_other_names(train, test, clean, tmp_path):
    for usual, name in {"train": train, "test": test}.items():
        shutil.copytree(tmp_path / "clean" / usual, tmp_path / "named" / name)
    fake_data.write_images(tmp_path / "named/samples", "noise", 3)
    assert understood(tmp_path / "named") == clean


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("train", "eval", "eval holds labelled images"),
        ("lab", "field", "hold the same subfolders"),
        ("batch1", "batch2", "hold the same subfolders"),
    ],
)
def test_folders_that_repeat_the_classes_are_never_classes_or_dropped(
    train, test, message, clean, tmp_path
):
    (tmp_path / "odd/train").rename(tmp_path / "odd" / train)
    (tmp_path / "odd/test").rename(tmp_path / "odd" / test)
    with pytest.raises(OvnniError, match=message):
        understood(tmp_path / "odd")


def test_a_class_spelled_otherwise_in_another_split_and_masks_among_photos(clean, tmp_path):
    (tmp_path / "odd/test/red").rename(tmp_path / "odd/test/Red")
    for name in ("000.bmp", "001_mask.png", "masks/002.png"):
        fake_data.save(255 * np.eye(12, dtype="u1"), tmp_path / "odd/train/blue" / name)
    assert understood(tmp_path / "odd") == clean


def test_images_and_masks_are_not_two_classes(tmp_path):
    fake_data.mask_folders(tmp_path)
    for root in (tmp_path, tmp_path / "train"):
        with pytest.raises(OvnniError, match="Use dataset=masks"):
            folder.load(root)


def test_one_picture_in_two_classes_is_used_in_neither(clean, tmp_path):
    for name in ("train/red", "train/blue", "test/green"):
        fake_data.write_images(tmp_path / "odd" / name / "disputed", "noise", 1)
    assert understood(tmp_path / "odd") == clean
    outcome = command("check", "dataset=folder", "dataset.root=odd")
    assert "conflicting labels" in outcome.text
    assert ["red", "2"] in [
        [*row[:1], *row[-1:]] for row in map(str.split, outcome.text.splitlines())
    ]


@pytest.mark.parametrize(
    ("heading", "line"),
    [
        ("file,label,split", "{split}/{label}/{name}.png,{label},{split}"),
        (
            "\ufeffMy labels\n\nSubset;Class;File name;",
            "{split}; {label} ;C:\\old\\{label}\\{name}.PNG;",
        ),
        ("id\tpath\tlabel\tsplit", "7\t{label}/{name}\t{label}\t{split}"),
    ],
)
def test_a_table_of_labels_equals_class_folders(heading, line, clean, tmp_path):
    paths = sorted((tmp_path / "odd").glob("*/*/*.png"), reverse=True)
    lines = [line.format(split=p.parts[-3], label=p.parts[-2], name=p.stem) for p in paths]
    (tmp_path / "odd/labels.csv").write_text("\r\n".join([heading, *lines]), encoding="utf-8")
    assert understood(tmp_path / "odd") == understood(tmp_path / "odd/labels.csv") == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("missing.png,red,train", "line 2: the image 'missing.png' is not in"),
        ("000.png,red,train", "line 2: the image '000.png' could be"),
        ("red/000.png,red,holdout", "line 2: the split 'holdout'"),
        ("red/000.png,red, dark,train", "line 2: 4 cells under 3 headings"),
    ],
)
def test_a_row_that_cannot_be_followed_is_named(row, message, clean, tmp_path):
    others = "\nred/001.png,red,train\nblue/001.png,blue,train"
    (tmp_path / "odd/labels.csv").write_text(f"file,label,split\n{row}{others}")
    with pytest.raises(OvnniError, match=message):
        understood(tmp_path / "odd")
