"""COCO, YOLO and other exports: each is read rightly, or the run stops with the cause."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools import mask as rle

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.manifest import write_manifest
from ovnni.core.output_kinds import MAPS
from ovnni.core.outputs import manifest_path
from ovnni.data.corpus import DataSettings
from ovnni.data.for_model import labels_of, read_labelled
from ovnni.data.formats import mask_folder, openood
from ovnni.data.formats.class_table import read_class_table
from ovnni.data.formats.run_lengths import run_lengths
from ovnni.data.splits.assembly import assemble
from ovnni.tasks.segment import SEGMENT

SIZE = 8, 12
LEFT, RIGHT = [[0, 0, 3, 0, 3, 8, 0, 8]], [[9, 0, 12, 0, 12, 8, 9, 8]]
YOLO_LEFT = "0 0 0 0.25 0 0.25 1 0 1"


def photo(path, **options):
    pixels = fake_data.draws(*path.parts[-2:]).integers(0, 256, (*SIZE, 3), "u1")
    return fake_data.save(pixels, path, **options)


def write_coco(path, objects, folder=None, **changes):
    """`objects` holds each image's outlines by class. The images are saved in `folder`."""
    classes = list(dict.fromkeys(name for outlines in objects.values() for name in outlines))
    content = {
        "images": [{"id": name, "file_name": name, "height": 8, "width": 12} for name in objects],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
        "annotations": [
            {"image_id": image, "category_id": classes.index(name), "segmentation": outline}
            for image, outlines in objects.items()
            for name, outline in outlines.items()
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content | changes))
    for name in objects if folder else []:
        photo(folder / name)
    return content


def write_yolo(root, labels, settings="names: [ant]"):
    (root / "labels").mkdir(exist_ok=True)
    for name, text in labels.items():
        photo(root / f"images/{name}.png")
        if text is not None:
            (root / f"labels/{name}.txt").write_text(text)
    (root / "data.yaml").write_text(settings, encoding="utf-8")


def loaded(root, **options):
    corpus = mask_folder.load(root, **options)
    corpus.findings.raise_problems()
    return corpus


def top_rows(split):
    """Each mask's first row, by its image's name."""
    masks = split.read_truth(torch.arange(len(split)))
    assert len(set(split.sources)) == len(split)
    return {path.name: mask[0].tolist() for path, mask in zip(split.sources, masks, strict=True)}


def row(left, middle, right):
    return [left] * 3 + [middle] * 6 + [right] * 3


def test_a_mostly_empty_export_asks_what_is_meant(tmp_path):
    objects = {"a.png": {"ant": LEFT}, "b.png": {}, "c.png": {}}
    write_coco(tmp_path / "instances.json", objects, tmp_path)
    with pytest.raises(OvnniError, match=r"2 of 3 images have no object.*empty_images=skip"):
        loaded(tmp_path)
    assert list(top_rows(loaded(tmp_path, empty_images="skip").train)) == ["a.png"]
    assert top_rows(loaded(tmp_path, empty_images="keep").train)["b.png"] == row(0, 0, 0)
    (tmp_path / "instances.json").rename(tmp_path / "_annotations.coco.json")
    assert "2 of 3 images have no object" in loaded(tmp_path).findings.notes[0]


def test_in_yolo_only_an_empty_file_says_that_there_is_no_object(tmp_path):
    write_yolo(tmp_path, {"a": YOLO_LEFT, "b": None, "c": None})
    with pytest.raises(OvnniError, match="2 of 3 images have no object"):
        loaded(tmp_path)
    write_yolo(tmp_path, {"b": "", "c": ""})
    assert len(loaded(tmp_path).train) == 3


def test_pixels_of_the_class_unknown_are_outliers(tmp_path):
    objects = {f"{number}.png": {"unknown": RIGHT, "ant": LEFT} for number in range(5)}
    write_coco(tmp_path / "instances.json", objects, tmp_path)
    plan = assemble(loaded(tmp_path), DataSettings())
    assert (plan.classes, plan.outlier_sets) == (("background", "ant"), ["held_out"])
    for split in plan.splits.values():
        assert list(top_rows(split).values()) == [row(1, 0, OUTLIER)] * len(split)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_model_keeps_its_reading_of_the_background(is_recorded, tmp_path):
    dense = {"a.png": {"ant": [[0, 0, 9, 0, 9, 8, 0, 8]], "bee": RIGHT}}
    write_coco(tmp_path / "old/instances.json", dense, tmp_path / "old")
    sparse = {"b.png": {"ant": LEFT, "bee": RIGHT}}
    write_coco(tmp_path / "new/instances_val.json", sparse, tmp_path / "new")
    trained = loaded(tmp_path / "old")
    assert trained.provenance["background"] == "void"
    provenance = trained.provenance if is_recorded else {"background": "auto"}
    corpus = read_labelled(tmp_path / "new", None, SEGMENT, provenance, None, trained.classes)
    assert top_rows(corpus.validation) == {"b.png": row(0, VOID, 1)}
    assert labels_of(["background", "ant"], ["ant", "_background_"]) == [1, 0]


def test_mask_folders_with_only_a_test_split(tmp_path):
    photo(tmp_path / "images/test/a.png")
    fake_data.save(np.full(SIZE, 2, "u1"), tmp_path / "masks/test/a.png")
    assert top_rows(loaded(tmp_path, classes=list("abc")).test) == {"a.png": row(2, 2, 2)}
    (tmp_path / "legend.csv").touch()
    write_manifest(manifest_path(tmp_path, MAPS), [tmp_path / "legend.csv"])
    with pytest.raises(OvnniError, match="are a model's answers"):
        loaded(tmp_path, classes=list("abc"))


def test_an_image_in_several_files_gets_the_objects_of_all(tmp_path):
    ants = {"a.png": {"ant": LEFT}, "b.png": {"ant": LEFT}}
    write_coco(tmp_path / "val/labels_project.json", ants, tmp_path / "val")
    write_coco(tmp_path / "annotations/val.json", ants)
    write_coco(tmp_path / "others.json", {"a.png": {"bee": RIGHT}})
    corpus = loaded(tmp_path)
    assert (corpus.classes, len(corpus.train)) == (["background", "ant", "bee"], 0)
    assert top_rows(corpus.validation) == {"a.png": row(1, 0, 2), "b.png": row(1, 0, 0)}


def test_a_namesake_in_another_folder_never_takes_an_images_objects(tmp_path):
    objects = {"a.png": {"ant": LEFT}, "b.png": {"ant": LEFT}}
    for batch in ("monday", "tuesday"):
        write_coco(tmp_path / batch / "instances.json", objects, tmp_path / batch / "images")
    assert len(loaded(tmp_path).train) == 4
    (tmp_path / "monday/images/b.png").unlink()
    with pytest.raises(OvnniError, match=r"'b\.png' is missing"):
        loaded(tmp_path)


def test_label_studios_portraits_and_skipped_tasks(tmp_path):
    content = write_coco(tmp_path / "result.json", {"a.jpg": {"ant": LEFT}})
    content["images"].append({"id": 1, "file_name": "gone.jpg", "height": None, "width": None})
    (tmp_path / "result.json").write_text(json.dumps(content))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo(tmp_path / "a.jpg", exif=exif)
    corpus = loaded(tmp_path)
    (mask,) = corpus.train.read_truth(torch.tensor([0]))
    assert mask.tolist() == [[1, 1, 0, 0, 0, 0, 0, 0]] * 12
    assert "Skipped gone.jpg" in corpus.findings.notes[0]


def test_roboflows_masks(tmp_path):
    for split, value in {"train": 1, "valid": 2}.items():
        photo(tmp_path / split / "a.rf.1.jpg")
        fake_data.save(np.full(SIZE, value, "u1"), tmp_path / split / "a.rf.1_mask.png")
        table = "Pixel Value, Class\n0, background\n1, ant\n2, bee\n"
        (tmp_path / split / "_classes.csv").write_text(table)
    corpus = loaded(tmp_path)
    assert corpus.classes == ["background", "ant", "bee"]
    assert top_rows(corpus.validation) == {"a.rf.1.jpg": row(2, 2, 2)}


def test_cvat_writes_no_cityscapes_mask_for_an_empty_frame(tmp_path):
    (tmp_path / "label_colors.txt").write_text("9 9 200 ant\n0 0 0 background\n")
    for name in "ab":
        photo(tmp_path / f"imgsFine/leftImg8bit/default/{name}_leftImg8bit.png")
    ants = np.full((*SIZE, 3), (9, 9, 200), "u1")
    fake_data.save(ants, tmp_path / "gtFine/default/a_gtFine_color.png")
    assert list(top_rows(loaded(tmp_path).train).values()) == [row(0, 0, 0), row(1, 1, 1)]


def test_all_bad_objects_are_named_at_once(tmp_path):
    box = "0 0.5 0.5 0.1 0.1"
    write_yolo(tmp_path, {"a": f"{YOLO_LEFT}\n{box}", "b": box, "c": "7" + YOLO_LEFT[1:]})
    with pytest.raises(OvnniError, match=r"(?s)a\.txt, line 2: it is a box.*b\.txt.*c\.txt.* 7"):
        loaded(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("names: [ant]\nkpt_shape: [2, 2]", "its labels are keypoints"),
        ("names: ant", "names must list the classes"),
        ("names: [[ant]]", "names must list the classes"),
        ('names: ["\\ud800"]', "names must list the classes"),
        ("names: {ant: 0}", "each number its class"),
        ("names: [ant]\ntrain: {a: b}", "train must be a folder"),
        ('names: ["\\UFFFFFFFF"]', "not valid YAML"),
    ],
)
def test_yolo_settings_that_cannot_be_followed(settings, message, tmp_path):
    write_yolo(tmp_path, {"a": YOLO_LEFT}, settings)
    with pytest.raises(OvnniError, match=message):
        loaded(tmp_path)


def test_yolos_lists_name_their_missing_images(tmp_path):
    write_yolo(tmp_path, {"a": YOLO_LEFT}, "train: train.txt\nnames: [red\N{NO-BREAK SPACE}ant]")
    (tmp_path / "train.txt").write_text("data/images/a.png\n\ndata/images/gone.png\n")
    corpus = loaded(tmp_path)
    assert corpus.classes == ["background", "red ant"]
    assert "line 3: the image 'data/images/gone.png' is not in" in corpus.findings.notes[0]


@pytest.mark.parametrize("counts", ["52<@000", "", "P", "P3é", [112, -16], [95.5, 0.5], None])
def test_damaged_run_lengths_never_reach_pycocotools(counts, tmp_path):
    objects = {"a.png": {"ant": LEFT, "bee": {"size": SIZE, "counts": counts}}}
    write_coco(tmp_path / "instances.json", objects, tmp_path)
    with pytest.raises(OvnniError, match="annotation 2: its run lengths are damaged"):
        loaded(tmp_path)


@given(
    st.lists(st.integers(0, 1500) | st.just(0), min_size=1).filter(
        lambda runs: 0 < sum(runs) < 2**16
    )
)
def test_run_lengths_in_both_forms_give_their_mask(runs):
    mask = np.repeat(np.arange(len(runs)) % 2, runs).astype("u1")[:, None]
    expected = rle.encode(np.asfortranarray(mask))
    for counts in (runs, expected["counts"].decode()):
        assert run_lengths({"size": list(mask.shape), "counts": counts}, mask.shape) == expected


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ({"height": -1}, "1 to 64,000,000 pixels"),
        ({"height": float("inf")}, "not in COCO's format"),
        ({"file_name": None}, "file_name of the image a.png is no text"),
        ({"file_name": "b.png"}, "two images have the id a.png"),
    ],
)
def test_coco_images_that_cannot_be_followed(image, message, tmp_path):
    (first,) = write_coco(tmp_path / "a.json", {"a.png": {}}, tmp_path)["images"]
    write_coco(tmp_path / "a.json", {}, images=[first | image, *[first] * ("two" in message)])
    with pytest.raises(OvnniError, match=message):
        loaded(tmp_path)


def test_a_class_value_too_long_for_an_integer(tmp_path):
    (tmp_path / "classes.csv").write_text(f"name,value\nant,{'9' * 5000}")
    with pytest.raises(OvnniError, match="is not a whole number"):
        read_class_table(tmp_path / "classes.csv")


def test_openoods_lists_for_mos_are_no_outliers(tmp_path):
    photo(tmp_path / "images_classic/a.png")
    lists = tmp_path / "benchmark_imglist/cifar10"
    lists.mkdir(parents=True)
    for name in ("train_cifar10", "val_cifar10", "test_cifar10", "val_tin"):
        (lists / f"{name}.txt").write_text("a.png 0")
    (lists / "val_cifar10_mos.txt").write_text('a.png {"group_label": 0, "class_label": 0}')
    assert list(openood.load(tmp_path, "cifar10", development=True).outliers) == ["tin"]
