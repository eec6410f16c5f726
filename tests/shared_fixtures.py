"""The fixtures that all tests share. conftest.py loads them in each process that runs tests."""

import gc
import shutil

import pytest
from hypothesis import settings

import fake_data
import shortcuts
from ovnni.methods import METHODS
from running import PIXEL_METHODS, ROOT, SMALL_TRUNK, train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
shortcuts.take(draws_each_figure_once=True)
shortcuts.trace_quickly()


def pytest_collection_finish():
    gc.freeze()  # Or every collection would search all that the libraries made on import.


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_curves(monkeypatch):
    """Skips even composing them, which takes long for many methods."""
    monkeypatch.setattr("ovnni.workflows.recording.draw_all", lambda *_: None)


@pytest.fixture
def with_figures(monkeypatch):
    """Renders every figure. Otherwise only the first of each kind is, and the rest are blank."""
    monkeypatch.setenv(shortcuts.DRAW_ALL, "1")


@pytest.fixture
def without_bf16(monkeypatch):
    """As the releases' files were written. An adapted trunk's key names its precision."""
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)


def unpacked_release(version, tmp_path_factory):
    """What that version stored. released/write.py made it."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ROOT / f"tests/released/{version}.tar.xz", folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return unpacked_release("0.1.0", tmp_path_factory)


@pytest.fixture(scope="session")
def released_0_2(tmp_path_factory):
    return unpacked_release("0.2.0", tmp_path_factory)


@pytest.fixture(scope="session")
def image_run(tmp_path_factory):
    """Every method, on folders of images and a small network with BatchNorm."""
    top = tmp_path_factory.mktemp("image_run")
    fake_data.class_folders(top / "pets")
    fake_data.write_images(top / "noise", "noise", 12)
    return train(
        top,
        "dataset=folder",
        f"dataset.root={top / 'pets'}",
        f"dataset.outliers={top / 'noise'}",
        "dataset.held_out=[yellow]",
        "dataset.size=[8,8]",
        "trunk=none",
        "architecture.hidden=[24,24]",
        "architecture.batch_norm=true",
        "recipe.epochs=12",
        "recipe.batch_size=16",
        "recipe.learning_rate=0.01",
        "ensemble_size=3",
        "bootstrap=20",
        "keep=0.8",
        "temperature_scaling=[mcp,ovnni]",
        f"method=[{','.join(METHODS)}]",
    )


@pytest.fixture(scope="session")
def trunk_run(tmp_path_factory):
    """The default flow on a tiny trunk, with one wrong label, and names that a page could run."""
    top = tmp_path_factory.mktemp("trunk_run")
    for split, count in {"train": 30, "test": 40}.items():
        fake_data.write_tints(top / "pets" / split, dict.fromkeys(fake_data.TINTS, count), split)
    (top / "pets/train/red/0.png").rename(top / "pets/train/blue/<img src=x onerror=alert(1)>.png")
    return train(
        top,
        *("dataset=folder", f"dataset.root={top / 'pets'}", "dataset.held_out=[yellow]"),
        *SMALL_TRUNK,
        *("method=[mcp,kernel_ovnni]", "bootstrap=200", "save_pictures=true"),
        "study=[sets]",
    )


@pytest.fixture(scope="session")
def pixel_run(tmp_path_factory):
    """Every method that applies to pixels, on ENet, with masks larger than the inputs."""
    top = tmp_path_factory.mktemp("pixel_run")
    fake_data.mask_folders(top / "streets")
    return train(
        top,
        "dataset=masks",
        f"dataset.root={top / 'streets'}",
        "dataset.held_out=[blue]",
        "dataset.size=[16,24]",
        "trunk=none",
        "architecture=enet",
        "recipe=finetune",
        "recipe.epochs=3",
        "recipe.batch_size=4",
        "recipe.learning_rate=0.01",
        "ensemble_size=2",
        "bootstrap=20",
        "logger=wandb",
        f"method=[{','.join(PIXEL_METHODS)}]",
    )


@pytest.fixture(scope="session")
def small_pixel_run(tmp_path_factory):
    """The same on a network that exports in a moment, with features coarser than its logits."""
    top = tmp_path_factory.mktemp("small_pixel_run")
    fake_data.mask_folders(top / "streets")
    return train(
        top,
        *("dataset=masks", f"dataset.root={top / 'streets'}", "dataset.size=[16,24]", "trunk=none"),
        *("architecture=custom", "architecture.name=tiny_networks:strided_segmenter"),
        *("recipe=finetune", "recipe.epochs=5", "recipe.learning_rate=0.05"),
        *("dataset.held_out=[blue]", "ensemble_size=2", "bootstrap=0"),
        f"method=[{','.join(PIXEL_METHODS)}]",
    )
