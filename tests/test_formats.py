"""The public data sets, on generated files in their real layouts."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.core.labels import OUTLIER, VOID
from ovnni.core.member import Augmentation
from ovnni.data.augmentation import augment
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import bdd, camvid, cifar, constructed, mnist, streethazards
from ovnni.data.split import Split
from ovnni.data.splits.assembly import assemble
from running import train

CAMVID_EXAMPLES = {
    "Sky": ((128, 128, 128), 0),
    "Wall": ((64, 192, 0), 1),
    "TrafficCone": ((0, 0, 64), 2),
    "LaneMkgsDriv": ((128, 0, 192), 3),
    "Truck_Bus": ((192, 128, 192), 8),
    "Child": ((192, 128, 64), 9),
    "Void": ((0, 0, 0), 11),
}


def all_labels(split):
    return torch.stack(split.read_truth(torch.arange(len(split))))


def write_camvid_form(root, form):
    names = sorted(camvid.LABELS, key=str.lower)
    colours = np.array([colour for colour, _ in CAMVID_EXAMPLES.values()], "u1")
    colours[-1] = (1, 2, 3) if form == "original" else colours[-1]  # Off the palette, so void.
    stored = {
        "segnet": np.array([label for _, label in CAMVID_EXAMPLES.values()], "u1"),
        "fastai": np.array([names.index(name) for name in CAMVID_EXAMPLES], "u1"),
    }.get(form, colours)
    for split, frames in fake_data.CAMVID_FRAMES.items():
        for frame in frames:
            image, mask = fake_data.scene(frame, range(len(stored)))
            image_folder, mask_name = {
                "segnet": (split, f"{split}annot/{frame}"),
                "kaggle": (split, f"{split}_labels/{frame}_L"),
                "original": ("701_StillsRaw_full", f"LabeledApproved_full/{frame}_L"),
                "fastai": ("images", f"labels/{frame}_P"),
            }[form]
            fake_data.save(image, root / image_folder / f"{frame}.png")
            fake_data.save(stored[mask], root / f"{mask_name}.png")
    if form == "fastai":
        (root / "codes.txt").write_text("\n".join(names))
    return assemble(camvid.load(root), DataSettings(["car", "pedestrian", "bicyclist"]))


@pytest.mark.parametrize("form", ["kaggle", "original", "fastai"])
def test_camvids_forms_give_the_same_benchmark(form, tmp_path):
    segnet, other = (write_camvid_form(tmp_path / name, name) for name in ("segnet", form))
    assert all_labels(segnet.test).unique().tolist() == [OUTLIER, VOID, 0, 1, 2, 3]
    assert len(segnet.classes) == 8
    for split in ("train", "validation", "calibration", "test"):
        assert getattr(other, split).digest(None) == getattr(segnet, split).digest(None)


def test_every_fault_in_masks_is_reported_at_once_before_training(tmp_path):
    root = fake_data.camvid(tmp_path / "data")
    first, second, third, _ = sorted((root / "trainannot").iterdir())
    fake_data.save(np.full((32, 48), 37, "u1"), first)
    fake_data.save(np.zeros((30, 48), "u1"), second)
    third.rename(third.with_name("stray.png"))
    run = train(tmp_path, "+experiment=camvid_ovnni", fails=True)
    assert f"{first} has value 37" in run.text
    assert f"{second} is 48x30" in run.text
    assert f"{third.name} has no mask" in run.text
    assert "stray.png has no image" in run.text
    assert not (run.store / "members").exists()


def test_streethazards_labels_start_at_one_and_images_lose_their_fourth_channel(tmp_path):
    fake_data.streethazards(tmp_path)
    plan = assemble(streethazards.load(tmp_path / "StreetHazards"), DataSettings())
    stored = np.array(Image.open(tmp_path / "StreetHazards/test/annotations/test/t6/0.png")).astype(
        int
    )
    assert (all_labels(plan.test)[1].numpy() == np.where(stored == 14, OUTLIER, stored - 1)).all()
    assert (plan.preprocessing.channels, plan.classes[0]) == (3, "unlabeled")
    assert plan.outlier_sets == ["held_out"]


def test_bdd_moves_images_with_outliers_to_test_in_every_layout(tmp_path):
    held_out, digests = ["train", "motorcycle"], set()
    layouts = [
        (),
        ("seg/images", "seg/train_labels", "_train_id", True),
        ("images/10k", "labels/sem_seg/masks", ""),
    ]
    for index, layout in enumerate(layouts):
        root = fake_data.bdd(tmp_path / str(index), *layout)
        corpus = bdd.load(root, held_out)
        assert [len(split) for split in (corpus.train, corpus.validation, corpus.test)] == [4, 2, 2]
        plan = assemble(corpus, DataSettings(held_out))
        assert all_labels(plan.train).unique().tolist() == [VOID, *range(17)]
        digests.add(plan.digest)
    assert len(digests) == 1

    (root / "images/10k/train/train0-0a1b.jpg").unlink()
    assert "has no image" in assemble(bdd.load(root, held_out), DataSettings(held_out)).notes[0]
    (root / "labels/sem_seg/masks/train/train1-0a1b.png").unlink()
    with pytest.raises(OvnniError, match="has no mask"):
        assemble(bdd.load(root, held_out), DataSettings(held_out))


def test_a_cifar_batch_cannot_run_code(tmp_path):
    fake_data.cifar10(tmp_path)
    assert cifar.load(tmp_path).outliers["svhn"].images.shape == (15, 3, 32, 32)
    (tmp_path / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(print))
    with pytest.raises(OvnniError, match=r"builtins\.print"):
        cifar.load(tmp_path)


def test_swapped_splits_train_on_every_test_image_and_share_none(tmp_path):
    fake_data.mnist(tmp_path)
    swapped = assemble(mnist.load(tmp_path, "cache", swap_splits=True), DataSettings())
    splits = [swapped.train, swapped.validation, swapped.calibration, swapped.test]
    assert [len(split) for split in splits] == [60, 8, 8, 184]
    assert len(torch.cat([split.images for split in splits]).unique(dim=0)) == 260


def test_development_mode_uses_no_test_image_and_only_development_outliers(tmp_path):
    fake_data.mnist(tmp_path)
    sets = ["notmnist", "fashion_mnist"]
    final = assemble(mnist.load(tmp_path, "cache", outliers=sets), DataSettings())
    tuning = assemble(
        mnist.load(tmp_path, "cache", outliers=sets, development=True),
        DataSettings(development=True),
    )
    assert [len(final.outliers[name]) for name in sets] == [20, 60]
    assert [len(tuning.outliers[name]) for name in sets] == [10, 200]
    images = torch.cat([split.images for split in (*tuning.splits.values(), final.test)])
    assert len(images.unique(dim=0)) == len(images) == 260
    assert "empty.png is unreadable" in final.notes[0]


def test_the_constructed_sets_follow_their_definitions(tmp_path):
    images = torch.randint(
        100, 256, (200, 1, 8, 8), dtype=torch.uint8, generator=torch.manual_seed(0)
    )
    images[..., 0, :], images[..., 1, :] = 2, 3  # Just under and over 0.01.
    assert constructed.masked(torch.ones(1, 1, 8, 8), images)[0, 0, :, 0].tolist() == [0] + [1] * 7
    flipped = constructed.flipped_digits(Split(images[:3], torch.tensor([3, 4, 8])))
    assert torch.equal(
        flipped, torch.stack([images[0].flip(2), images[1].flip(2), images[1].flip(1)])
    )

    flat = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 1, 8, 8)

    def roughness(kind):
        made = constructed.generated(kind, flat, 20, "test", tmp_path / "a")
        assert torch.equal(made, constructed.generated(kind, flat, 20, "test", tmp_path / "b"))
        assert made.shape == (20, 1, 8, 8)
        return (made[..., 1:-1, 1:-1].diff() != 0).float().mean()

    assert roughness("pseudo_mnist_1") < 0.25 < 0.4 < roughness("independent_pixels") < 0.6
    assert roughness("iid_noise") > 0.95
    assert len(list((tmp_path / "a").glob("*.safetensors"))) == 3


@pytest.mark.parametrize(
    "how",
    [
        Augmentation(flip=True, shift=3, zoom=0.3, rotate=20),
        Augmentation(scale=(0.6, 1.7), crop=(30, 40), flip=True),
    ],
)
def test_augmentation_moves_image_and_mask_together_and_pads_with_void(how):
    torch.manual_seed(0)
    masks = torch.from_numpy(fake_data.scene("x", range(5))[1]).short().expand(16, -1, -1)
    images, moved = augment((masks[:, None] + 1).expand(-1, 3, -1, -1) / 10, masks, how)
    assert ((10 * images[:, 0]).round() - 1 == moved).float().mean() > 0.8
    assert (images[:, 0][moved == VOID] == 0).all()
    assert VOID in moved
    assert len(moved.unique(dim=0)) > 8
