"""Masks and their labels, as editors, optimisers and labelling tools write them."""

import json
import shutil

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.core.labels import VOID
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import mask_folder
from ovnni.data.formats.voc import colour_of
from ovnni.data.splits.assembly import assemble
from running import ovnni as command

SPLITS = {"train": 6, "val": 2, "test": 2}
NAMES = ["background", "cat", "dog"]


def boxes(name, classes=3):
    """Each class but the first is a box, as (class, left, top, right, bottom)."""
    corners = fake_data.draws(name).integers(1, 8, (classes - 1, 2)).tolist()
    return [(j + 1, 24 * j + x, y, 24 * j + x + 14, y + 20) for j, (x, y) in enumerate(corners)]


def mask_of(name, classes=3):
    mask = np.zeros((32, 48), "u1")
    for label, left, top, right, bottom in boxes(name, classes):
        mask[top:bottom, left:right] = label
    return mask


def samples():
    return [(split, f"{split}{n}") for split, count in SPLITS.items() for n in range(count)]


def save_image(name, path, **options):
    return fake_data.save(fake_data.texture(name, (32, 48)), path, **options)


def write(
    root, save_mask=fake_data.save, suffix=".png", table="name\nbackground\ncat\ndog", classes=3
):
    for split, name in samples():
        save_image(name, root / split / f"images/{name}.png")
        (root / split / "masks").mkdir(exist_ok=True)
        save_mask(mask_of(name, classes), root / split / f"masks/{name}{suffix}")
    (root / "classes.txt").write_text(table)


def assert_read_rightly(root, names=NAMES, splits=("train", "val", "test"), **options):
    corpus = mask_folder.load(root, **options)
    assert list(corpus.classes) == names
    for split, read in zip(splits, corpus.splits.values(), strict=True):
        expected = [mask_of(name, len(names)) for role, name in samples() if role == split]
        assert np.array_equal(read.read_truth(torch.arange(len(read))), expected)
    return assemble(corpus, DataSettings())


def with_palette(mask, palette):
    image = Image.fromarray(mask)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (lambda mask: Image.fromarray(mask).quantize(), ".png"),
        (lambda mask: with_palette((mask + 1) % 3, [2] * 3 + [0] * 3 + [1] * 3), ".png"),
        (lambda mask: with_palette(mask, [0] * 3 + [128] * 3 + [255] * 3), ".png"),
        (lambda mask: mask, ".gif"),
        (lambda mask: mask.astype("f4"), ".tif"),
    ],
)
def test_palettes_and_whole_floats_read_as_the_values(encode, suffix, tmp_path):
    write(tmp_path, lambda mask, path: fake_data.save(encode(mask), path), suffix)
    assert_read_rightly(tmp_path)


def softened(mask):
    return Image.fromarray(255 * mask).resize((96, 64)).resize((48, 32), Image.BILINEAR)


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: 255 * mask,
        lambda mask: mask > 0,
        lambda mask: np.dstack([255 * mask] * 3),
        lambda mask: with_palette(mask, [0] * 3 + [255] * 3),
        softened,
    ],
)
def test_two_classes_may_be_black_and_white(encode, tmp_path):
    write(tmp_path, lambda m, path: fake_data.save(encode(m), path), table="road\ncrack", classes=2)
    notes = assert_read_rightly(tmp_path, ["road", "crack"]).notes
    assert any("cut at the middle" in note for note in notes) == (encode is softened)


def test_255_among_two_classes_is_void_only_where_the_masks_or_the_user_say_so(tmp_path):
    write(tmp_path, table="road\ncrack", classes=2)
    first = tmp_path / "train/masks/train0.png"
    fake_data.save(255 * mask_of("train0", 2), first)
    with pytest.raises(OvnniError, match=r"train0\.png holds 0 and 255"):
        mask_folder.load(tmp_path)
    assert VOID in mask_folder.load(tmp_path, void=255).train.read_truth(torch.tensor([0]))[0]
    fake_data.save(np.array([0, 1, 255], "u1")[mask_of("train1")], first.with_stem("train1"))
    assert VOID in mask_folder.load(tmp_path).train.read_truth(torch.tensor([0]))[0]


@pytest.mark.parametrize(
    ("save_mask", "suffix", "cause"),
    [
        (fake_data.save, ".webp", "a lossy WebP"),
        (lambda m, path: fake_data.save(m, path, compression="jpeg"), ".tif", "JPEG compression"),
        (lambda m, path: fake_data.save((m / 2).astype("f4"), path), ".tif", "holds fractions"),
        (
            lambda m, p: p.write_bytes(imagecodecs.png_encode(np.dstack([m] * 3).astype("u2"))),
            ".png",
            "16-bit colours",
        ),
        (lambda m, path: fake_data.save(softened(m // 2), path), ".png", "smoothed or resized"),
        (
            lambda m, p: fake_data.save(with_palette(m % 2, [0] * 3 + [255] * 3), p),
            ".png",
            "fit both",
        ),
    ],
)
def test_masks_that_would_be_misread_stop_in_one_message(save_mask, suffix, cause, tmp_path):
    write(tmp_path / "data", save_mask, suffix)
    outcome = command("check", "dataset=masks", "dataset.root=data")
    assert (outcome.status, outcome.text.count(cause)) == (1, 1), outcome.text
    assert outcome.text.count("\n") == 2


@pytest.mark.parametrize(
    "table",
    [
        "__ignore__\nbackground\ncat\ndog",
        "background\ncat\ndog\nTotal",
        "name,value\nbackground,0\ncat,1\ndog,2\nTotal,3",
    ],
)
def test_rows_that_are_no_classes_shift_no_name(table, tmp_path):
    write(tmp_path, table=table)
    assert_read_rightly(tmp_path)


def test_a_first_row_that_may_be_a_heading_stops(tmp_path):
    write(tmp_path, table="Catégorie\nbackground\ncat\ndog")
    with pytest.raises(OvnniError, match="is 'Catégorie' a heading"):
        assemble(mask_folder.load(tmp_path), DataSettings())


def test_check_shows_values_shares_and_turned_images_and_writes_nothing(tmp_path):
    write(tmp_path / "data")
    exif = Image.Exif()
    exif[274] = 3
    save_image("train2", tmp_path / "data/train/images/train2.png", exif=exif)
    outcome = command("check", "dataset=masks", "dataset.root=data", "--out", "run")
    rows = [line.split() for line in outcome.text.splitlines()]
    assert ["cat", "1", *[f"{14 * 20 / 32 / 48:.2%}"] * 4] in rows
    assert ["(void)", "255", *["0.00%"] * 4] in rows
    assert "train2.png" in outcome.text.partition("turned upright")[2]
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_no_labelled_folder_is_dropped(tmp_path):
    write(tmp_path)
    for kind in ("images", "masks"):
        shutil.move(tmp_path / "train" / kind, tmp_path)
    (tmp_path / "train").rmdir()
    (tmp_path / "test").rename(tmp_path / "testA")
    assert_read_rightly(tmp_path)
    (tmp_path / "testA").rename(tmp_path / "eval")
    with pytest.raises(OvnniError, match="eval holds labelled images"):
        mask_folder.load(tmp_path)


def write_voc(root, encode, lists=("train", "val", "test")):
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for split, listed in zip(SPLITS, lists, strict=True):
        names = [name for role, name in samples() if role == split]
        (root / f"ImageSets/Segmentation/{listed}.txt").write_text("\n".join(names))
        for name in names:
            save_image(name, root / f"JPEGImages/{name}.jpg")
            fake_data.save(encode(mask_of(name)), root / f"SegmentationClass/{name}.png")
            fake_data.save(0 * mask_of(name), root / f"SegmentationObject/{name}.png")


VOC_PALETTE = [level for value in range(256) for level in colour_of(value)]


def test_pascal_voc(tmp_path):
    assert [colour_of(value) for value in (1, 15, 255)] == [
        (128, 0, 0),
        (192, 128, 128),
        (224, 224, 192),
    ]
    root = tmp_path / "VOCdevkit/VOC2012"
    write_voc(root, lambda mask: with_palette(np.array([0, 8, 255], "u1")[mask], VOC_PALETTE))
    (root / "ImageSets/Segmentation/trainval.txt").write_text("train0\nval0")
    save_image("other", root / "JPEGImages/for_detection.jpg")
    corpus = mask_folder.load(tmp_path)
    assert (corpus.classes[8], len(corpus.train), len(corpus.test)) == ("cat", 6, 2)
    (mask,) = corpus.test.read_truth(torch.tensor([1]))
    assert np.array_equal(mask, np.array([0, 8, VOID])[mask_of("test1")])


def test_cvats_masks(tmp_path):
    colours = np.array([(0, 0, 0), (250, 50, 83), (51, 221, 255)], "u1")
    write_voc(tmp_path, lambda mask: colours[mask], ("Train", "Validation", "Test"))
    lines = [f"{n}:{','.join(map(str, c))}::" for n, c in zip(NAMES, colours, strict=True)]
    (tmp_path / "labelmap.txt").write_text("\n".join(["# label:color_rgb:parts:actions", *lines]))
    assert_read_rightly(tmp_path)


def test_labelmes_masks_in_both_layouts(tmp_path):
    names = ["_background_", "cat", "dog"]
    write_voc(tmp_path / "voc", lambda mask: with_palette(mask, VOC_PALETTE))
    (tmp_path / "voc/class_names.txt").write_text("\n".join(names))
    assert_read_rightly(tmp_path / "voc", names)
    for index, (split, name) in enumerate(samples()):
        folder, order = tmp_path / "single" / split / name, [[0, 1, 2], [0, 2, 1]][index % 2]
        save_image(name, folder / "img.png")
        stored = np.array(order, "u1")[mask_of(name)]
        fake_data.save(with_palette(stored, VOC_PALETTE), folder / "label.png")
        (folder / "label_names.txt").write_text("".join(f"{names[j]}\n" for j in order))
    assert_read_rightly(tmp_path / "single", names)


def polygon(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def write_coco(root, image_folder, document, as_run_lengths=False):
    for split in SPLITS:
        names, annotations = [name for role, name in samples() if role == split], []
        for image, name in enumerate(names):
            save_image(name, root / image_folder.format(split) / f"{image}.jpg")
            for label, *box in boxes(name):
                outline = [polygon(*box)]
                if as_run_lengths:
                    outline = rle.encode(np.asfortranarray(mask_of(name) == label, "u1"))
                    outline["counts"] = outline["counts"].decode()
                annotations.append(
                    {"image_id": image, "category_id": 5 * label, "segmentation": outline}
                )
        content = {
            "images": [
                {"id": n, "file_name": f"{n}.jpg", "height": 32, "width": 48}
                for n in range(len(names))
            ],
            "categories": [
                {"id": 0, "name": "pets", "supercategory": "none"},
                *({"id": 5 * j, "name": NAMES[j], "supercategory": "pets"} for j in (2, 1)),
            ],
            "annotations": annotations,
        }
        (root / document.format(split)).parent.mkdir(exist_ok=True)
        (root / document.format(split)).write_text(json.dumps(content))


@pytest.mark.parametrize(
    "layout",
    [
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/instances_{}.json", True),
        ("{}", "{}/_annotations.coco.json"),
    ],
)
def test_coco(layout, tmp_path):
    write_coco(tmp_path, *layout)
    assert_read_rightly(tmp_path)
    corpus = mask_folder.load(tmp_path, background="void")
    assert corpus.classes == ["cat", "dog"]
    assert np.array_equal(corpus.test.read_truth(torch.tensor([0]))[0], mask_of("test0") - 1.0)


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        (
            "{kind}/{split}",
            "path: /home/x\ntrain: images/train\nval: images/val\nnames:\n  0: cat\n  1: dog",
        ),
        (
            "{split}/{kind}",
            "train: ../train/images\nval: ../val/images\nnc: 2\nnames: ['cat', 'dog']",
        ),
    ],
)
def test_yolo(folder, settings, tmp_path):
    for split, name in samples():
        save_image(name, tmp_path / folder.format(kind="images", split=split) / f"{name}.jpg")
        labels = tmp_path / folder.format(kind="labels", split=split) / f"{name}.txt"
        labels.parent.mkdir(parents=True, exist_ok=True)
        rows = [[j - 1, *np.divide(polygon(*box), [48, 32] * 4)] for j, *box in boxes(name)]
        labels.write_text("\n".join(" ".join(f"{n:.6g}" for n in row) for row in rows))
    (tmp_path / "data.yaml").write_text(settings)
    assert_read_rightly(tmp_path)
    labels.write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(OvnniError, match=r"test1\.txt, line 1: it is a box"):
        mask_folder.load(tmp_path)


def test_cityscapes(tmp_path):
    for split, name in samples():
        stem = f"{split}/ulm/ulm_{name}_000019"
        save_image(name, tmp_path / f"leftImg8bit/{stem}_leftImg8bit.png")
        for kind in ("labelIds", "instanceIds", "color"):
            stored = np.array([7, 26, 4], "u1")[mask_of(name)] * (kind == "labelIds")
            fake_data.save(stored, tmp_path / f"gtFine/{stem}_gtFine_{kind}.png")
    corpus = mask_folder.load(tmp_path)
    assert (corpus.classes[0], corpus.classes[13], corpus.validation) == ("road", "car", None)
    (mask,) = corpus.test.read_truth(torch.tensor([0]))
    assert np.array_equal(mask, np.array([0, 13, VOID])[mask_of("val0")])
