"""An image file reads as a viewer shows it, or is refused for its real cause."""

import struct

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import fake_data
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import folder
from ovnni.data.images.decoding import upright_size
from ovnni.data.images.reading import read_image
from ovnni.data.splits.assembly import assemble
from running import TINY, read_csv, train
from running import ovnni as command

COLOUR = fake_data.texture("colour", (24, 40))
GREY = COLOUR[..., 0]


def pixels(path):
    return read_image(path).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("stored", "name", "options"),
    [
        (COLOUR, "a.BMP", {}),
        (COLOUR, "a.webp", {"lossless": True}),
        (Image.fromarray(COLOUR).convert("RGBA"), "a.png", {}),
        (Image.fromarray(COLOUR).convert("RGBA"), "a.tif", {}),
        (Image.fromarray(COLOUR).convert("CMYK"), "a.tif", {}),
        (COLOUR, "a.tif", {"big_tiff": True}),
        (COLOUR, "a.heic", {"quality": -1, "chroma": 444, "matrix_coefficients": 0}),
    ],
)
def test_an_image_reads_as_the_clean_one(stored, name, options, tmp_path):
    assert (pixels(fake_data.save(stored, tmp_path / name, **options)) == COLOUR).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "deep.png"])
def test_every_orientation_is_turned_upright(orientation, name, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    reference = fake_data.save(GREY, tmp_path / "reference.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(reference)))
    path = fake_data.save(GREY.astype("u2" if "deep" in name else "u1"), tmp_path / name, exif=exif)
    assert np.array_equal(pixels(path)[..., 0], expected)
    assert upright_size(path) == expected.shape


def test_a_tag_of_the_wrong_type_does_not_stop_the_turn(tmp_path):
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\3") + struct.pack("<HHI4s", 283, 2, 4, b"300")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    path = fake_data.save(GREY[::-1, ::-1].copy(), tmp_path / "a.jpg", quality=100, exif=exif)
    assert np.abs(pixels(path)[..., 0] - GREY.astype(int)).max() <= 2


def test_what_is_transparent_is_white(tmp_path):
    ink = fake_data.save(np.dstack([0 * GREY, 255 - GREY]), tmp_path / "ink.png")
    assert (pixels(ink) == GREY[..., None]).all()
    hidden = fake_data.save(np.dstack([COLOUR, 0 * GREY]), tmp_path / "hidden.png")
    keyed = fake_data.save(0 * GREY, tmp_path / "keyed.gif", transparency=0)
    assert (pixels(hidden) == 255).all()
    assert (pixels(keyed) == 255).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (imagecodecs.tiff_encode(np.stack([GREY] * 5), photometric="minisblack"), "several pages"),
        (imagecodecs.tiff_encode(GREY.astype("f4")), "floating-point"),
        (imagecodecs.tiff_encode(COLOUR.astype("f4"), photometric="rgb"), "floating-point"),
        *(
            (
                imagecodecs.tiff_encode(
                    np.dstack([GREY] * n), photometric="rgb", planarconfig="contig", extrasample=0
                ),
                f"{n} bands",
            )
            for n in (4, 6)
        ),
    ],
    ids=range(5),
)
def test_a_tiff_that_cannot_be_shown_stops_the_run_in_one_message(content, cause, tmp_path):
    fake_data.class_folders(tmp_path / "pets", 5, 2)
    for name in "abc":
        (tmp_path / f"pets/train/red/{name}.tif").write_bytes(content)
    outcome = command("check", "dataset=folder", "dataset.root=pets")
    assert (outcome.status, outcome.text.count(cause)) == (1, 1), outcome.text
    assert "a.tif" in outcome.text


def write_twin(root, encode, suffix):
    for tint in ("red", "blue"):
        fake_data.write_images(root / tint, tint, 12)
    for path in list(root.glob("*/*.png")):
        image = np.asarray(Image.open(path))
        path.unlink()
        path.with_suffix(suffix).write_bytes(encode(image))


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (lambda image: imagecodecs.png_encode(image.astype("u2") * 4), ".png"),
        (lambda image: imagecodecs.png_encode(image.astype("u2") * 257), ".png"),
        (lambda image: imagecodecs.tiff_encode(image.astype("u2") * 16, compression="lzw"), ".tif"),
    ],
)
def test_deep_images_give_the_results_and_predictions_of_their_twins(encode, suffix, tmp_path):
    runs, confidences = [], []
    for name, form in {"clean": (imagecodecs.png_encode, ".png"), "deep": (encode, suffix)}.items():
        write_twin(tmp_path / name, *form)
        data = "dataset=folder", f"dataset.root={name}", "dataset.size=[8,8]", "trunk=none"
        runs.append(train(tmp_path, *data, *TINY, "method=[mcp]", out=f"{name}_run"))
        assert command("predict", runs[-1].out / "models/mcp", name, "--out", "out").status == 0
        confidences.append(
            [row["confidence"] for row in read_csv(tmp_path / "out/predictions.csv")]
        )
    assert (runs[0].out / "results.csv").read_text() == (runs[1].out / "results.csv").read_text()
    assert confidences[0] == confidences[1]


@pytest.mark.parametrize("kind", ["u2", "i4"])
def test_thermal_images_share_one_range_that_only_training_images_set(kind, tmp_path):
    for split, warmest in {"train": 30_000, "test": 60_000}.items():
        for name, level in {"cold": 29_000, "warm": warmest}.items():
            for index in range(6):
                image = level + fake_data.draws(split, name, index).integers(0, 20, (8, 8))
                fake_data.save(image.astype(kind), tmp_path / split / name / f"{index}.tif")
    plan = assemble(folder.load(tmp_path), DataSettings())
    assert plan.preprocessing.levels == (29_000, 30_019)
    images = plan.train.read_images(torch.arange(len(plan.train)), plan.preprocessing)
    assert images[plan.train.labels == 0].max() < 6
    assert images[plan.train.labels == 1].min() > 249
