"""One picture gives one answer in whatever form it comes, or an error that says why not."""

import io
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fake_data
import ovnni
from running import ovnni as command

pytestmark = pytest.mark.xdist_group("trunk")
TURNED_LEFT = Image.Exif()
TURNED_LEFT[274] = 6


@pytest.fixture(scope="module")
def model(trunk_run):
    return ovnni.load(trunk_run.out)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(content, *, is_loaded=False):
    image = Image.open(io.BytesIO(content))
    if is_loaded:
        image.load()
    return image


def as_tensor(pixels):
    return torch.from_numpy(np.atleast_3d(pixels).copy()).permute(2, 0, 1)


def exact_forms(pixels):
    image = Image.fromarray(pixels)
    on_its_side = image.transpose(Image.Transpose.ROTATE_90)
    files = {
        "png": encoded(image, "png"),
        **{f"turned {k}": encoded(on_its_side, k, exif=TURNED_LEFT) for k in ("png", "tiff")},
    }
    return {
        **{f"bytes of a {kind}": content for kind, content in files.items()},
        **{f"opened {kind}": opened(content) for kind, content in files.items()},
        **{f"loaded {kind}": opened(content, is_loaded=True) for kind, content in files.items()},
        **{f"PIL {mode}": image.convert(mode) for mode in (image.mode, "RGB", "RGBA", "CMYK")},
        **{f"array of {kind}": pixels.astype(kind) for kind in ("u1", "i2", "i4", "i8")},
        "open file": io.BytesIO(files["png"]),
        "sparse tensor": as_tensor(pixels).to_sparse(),
        "array in Fortran's order": np.asfortranarray(pixels),
        "array with negative strides": pixels[::-1].copy()[::-1],
        "tensor": as_tensor(pixels),
        "tensor of int64": as_tensor(pixels).long(),
    }


def rounded_forms(pixels):
    deep = pixels.astype("u2") * 257
    return {
        "16-bit array": deep,
        "16-bit file": bytes(imagecodecs.png_encode(deep)),
        "opened 16-bit file": opened(imagecodecs.png_encode(deep)),
        "floats": pixels / 255,
        "float tensor": (as_tensor(pixels) / 255).requires_grad_(),
        "half tensor": (as_tensor(pixels) / 255).half(),
        "bf16 tensor": (as_tensor(pixels) / 255).bfloat16(),
    }


def ambiguous_forms(pixels):
    return {
        "must run from 0 to 1": 2 * as_tensor(pixels) / 255 - 1,
        "Divide levels by 255": pixels.astype("f4"),
        "what is white in it is unknown": pixels.astype("u2") * 16,
        "convert it to 8 bits": bytes(imagecodecs.png_encode(pixels.astype("u2") * 4)),
        "has no pixels": Image.fromarray(pixels).crop((2, 2, 2, 2)),
        "not list": pixels.tolist(),
        "NaN": np.where(pixels > 100, np.nan, 0),
        "Pass several as a list": np.atleast_3d(pixels)[None],
        "not ndarray bool": pixels > 100,
        "unreadable": encoded(Image.fromarray(pixels), "png")[:-40],
    }


@given(st.integers(0, 999), st.integers(5, 40), st.integers(5, 40), st.booleans())
@settings(max_examples=8)
def test_one_picture_in_every_form(model, seed, height, width, is_grey):
    pixels = fake_data.texture(seed, (height, width))
    pixels[0, :2] = [[0], [255]]
    pixels = pixels[..., 0] if is_grey else pixels
    path = fake_data.save(pixels, Path("picture.png"))
    expected = model.predict(path)
    assert model.predict(str(path)).certainty == expected.certainty
    for forms, tolerance in [(exact_forms(pixels), 1e-4), (rounded_forms(pixels), 0.05)]:
        for name, answer in zip(forms, model.predict(list(forms.values())), strict=True):
            certainty = pytest.approx(expected.certainty, rel=tolerance, abs=tolerance)
            assert (name, answer.label, answer.certainty) == (name, expected.label, certainty)
    for cause, form in ambiguous_forms(pixels).items():
        with pytest.raises(ovnni.OvnniError, match=cause):
            model.predict(form)


def test_a_photo_that_was_turned_by_hand_is_not_turned_again(model):
    exif = Image.Exif()
    exif[274], exif[0x8769] = 6, {0xA002: 24, 0xA003: 16}
    content = encoded(Image.fromarray(fake_data.texture("photo", (16, 24))), "jpeg", exif=exif)
    assert model.predict(opened(content).convert("RGB")) == model.predict(content)
    with pytest.raises(ovnni.OvnniError, match="still asks for a turn"):
        model.predict(opened(content).rotate(-90, expand=True))


def test_a_model_of_deep_colours_takes_an_opened_file_but_not_its_high_bytes(model):
    deep_model = replace(model, preprocessing=replace(model.preprocessing, levels=(0, 1023)))
    pixels = fake_data.texture("deep", (16, 16))
    content = bytes(imagecodecs.png_encode(pixels.astype("u2") * 4))
    expected = model.predict(pixels).certainty
    for form in (content, opened(content), pixels.astype("u2") * 4):
        assert deep_model.predict(form).certainty == pytest.approx(expected, rel=0.05)
    with pytest.raises(ovnni.OvnniError, match="only their high bytes"):
        deep_model.predict(opened(content, is_loaded=True))
    with pytest.raises(ovnni.OvnniError, match="Convert it to 10 bits"):
        deep_model.predict(pixels.astype("u2") * 257)


@pytest.mark.parametrize("name", ["predict", "evaluate", "calibrate", "suggest"])
def test_no_command_reads_12_bits_as_a_black_picture(trunk_run, name):
    for tint in ("red", "green"):
        for number in range(12):
            pixels = fake_data.texture((tint, number), (16, 16))[..., 0].astype("u2") * 16
            fake_data.save(pixels, Path(f"deep/{tint}/{number}.png"))
    outcome = command(name, trunk_run.out, "deep", "--out", "out")
    assert (outcome.status, "convert it to 8 bits" in outcome.text) == (1, True)


@pytest.mark.usefixtures("without_curves")
def test_a_model_of_normalised_floats_refuses_plain_pictures():
    pictures = fake_data.tinted_items(30, "train")
    items = [(as_tensor(np.asarray(image)) / 127.5 - 1, label) for image, label in pictures]
    data, network = ovnni.from_datasets(items, "rgb"), ovnni.Architecture("mlp", {"hidden": [8]})
    ovnni.compare(data, ["mcp"], network=network, out="run", verbose=False)
    model = ovnni.load("run")
    expected = float(model(items[0][0][None]).certainty)
    assert model.predict(items[0][0]).certainty == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ovnni.OvnniError, match="normalised in the same way"):
        model.predict(pictures[0][0])
