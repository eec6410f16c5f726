"""Small generated files in the real layouts."""

import pickle
import struct
import zlib

import numpy as np
import scipy.io
from PIL import Image
from pillow_heif import register_heif_opener

import ovnni

register_heif_opener()

TINTS = {
    "red": (200, 60, 60),
    "green": (60, 200, 60),
    "blue": (60, 60, 200),
    "yellow": (190, 190, 60),
}


def draws(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def write_images(folder, tint, count, stream=""):
    random = draws(tint, stream)
    for index in range(count):
        size = (12 + index % 3, 10 + index % 4)
        centre = np.array(TINTS.get(tint, (128, 128, 128))) + random.normal(0, 45, 3)
        pixels = random.normal(centre, 50, (*size, 3)).clip(0, 255).astype("u1")
        save(pixels, folder / f"{index:03}.png")


def texture(name, size=(72, 96)):
    """Like a photo, it has structure at every scale."""
    random = draws("texture", name)
    layers = (Image.fromarray(random.integers(0, 256, (n, n, 3), "u1")) for n in (3, 9, 27))
    resized = [np.asarray(each.resize(size[::-1], Image.BICUBIC), float) for each in layers]
    return np.mean(resized, 0).astype("u1")


def class_folders(root, train=40, test=12):
    for split, count in {"train": train, "test": test}.items():
        for tint in TINTS:
            write_images(root / split / tint, tint, count, split)


def scene(name, values, size=(32, 48)):
    """Blocks of the given label values, each present, and an image whose colours follow them."""
    random = draws(name)
    blocks = random.permutation(np.resize(np.arange(len(values)), 24)).reshape(4, 6)
    places = np.asarray(Image.fromarray(blocks.astype("u1")).resize(size[::-1], Image.NEAREST))
    colours = np.concatenate([list(TINTS.values()), draws("palette").integers(0, 256, (40, 3))])
    image = random.normal(colours[places], 25).clip(0, 255).astype("u1")
    return image, np.array(values, "u1")[places]


def write_pair(image_path, mask_path, values, size=(32, 48), alpha=False, paint=lambda mask: mask):
    image, mask = scene((image_path.parent.name, image_path.stem), values, size)
    save(np.dstack([image, np.full(size, 255, "u1")]) if alpha else image, image_path)
    save(paint(mask), mask_path)
    return mask


def mask_folders(root, counts=(("train", 12), ("val", 4), ("test", 5))):
    for split, count in counts:
        for index in range(count):
            paths = (root / split / kind / f"{split}{index}.png" for kind in ("images", "masks"))
            write_pair(*paths, [0, 1, 2, 3, 255], size=(32 + 2 * (index % 2), 48))
    (root / "classes.csv").write_text("name,value\nred,0\ngreen,1\nblue,2\nyellow,3\n")


CAMVID_FRAMES = {
    "train": ["0001TP_008520", "0006R0_f00930", "0016E5_07920", "0016E5_08190"],
    "val": ["0016E5_07959", "0016E5_08159"],
    "test": ["0001TP_008550", "Seq05VD_f00000"],
}


def camvid(data):
    root = data / "CamVid"
    for split, frames in CAMVID_FRAMES.items():
        for frame in frames:
            write_pair(root / split / f"{frame}.png", root / f"{split}annot/{frame}.png", range(12))
    return root


def streethazards(data):
    parts = {
        "train/{}/training/t1-3": 4,
        "train/{}/validation/t4": 2,
        "test/{}/test/t5": 1,
        "test/{}/test/t6": 1,
    }
    for part, count in parts.items():
        for index in range(count):
            paths = (
                data / "StreetHazards" / part.format(k) / f"{index}.png"
                for k in ("images", "annotations")
            )
            write_pair(*paths, range(1, 15 if "test" in part else 14), alpha=True)


def bdd(data, images="seg/images", masks="seg/labels", suffix="_train_id", shifted=False):
    ordinary = [*range(16), 18, 255]
    scenes = {
        "train": [ordinary] * 4 + [[*ordinary, 16]],
        "val": [ordinary] * 2 + [[*ordinary, 17]],
    }
    root = data / "bdd100k"
    for split, listed in scenes.items():
        for index, values in enumerate(listed):
            name = f"{split}{index}-0a1b"
            paths = (
                root / images / split / f"{name}.jpg",
                root / masks / split / f"{name}{suffix}.png",
            )
            write_pair(*paths, values, paint=lambda mask: mask + 2 * shifted)  # 255 + 2 wraps to 1.
    return root


def cifar10(data):
    folder, random = data / "cifar-10-batches-py", draws("cifar")
    folder.mkdir(parents=True)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        batch = {b"data": random.integers(0, 256, (20, 3072), "u1"), b"labels": [*range(10)] * 2}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    svhn = {"X": random.integers(0, 256, (32, 32, 3, 15), "u1"), "y": np.full((15, 1), 10)}
    scipy.io.savemat(data / "test_32x32.mat", svhn)


def idx_files(name):
    """Each digit is a bar in a place of its own."""
    files, random = {}, draws(name)
    for prefix, count in {"train": 200, "t10k": 60}.items():
        labels = np.resize(np.arange(10, dtype="u1"), count)
        images = np.zeros((count, 28, 28), "u1")
        images[:, 4:24, 4:24] = random.integers(0, 90, (count, 20, 20))
        images[np.arange(count), 4 + 2 * labels, 6:16] = 255
        files[f"{prefix}-images-idx3-ubyte"] = (
            struct.pack(">4i", 2051, count, 28, 28) + images.tobytes()
        )
        files[f"{prefix}-labels-idx1-ubyte"] = struct.pack(">2i", 2049, count) + labels.tobytes()
    return files


def mnist(data):
    for name in ("MNIST", "FashionMNIST"):
        (data / name / "raw").mkdir(parents=True)
        for file, content in idx_files(name).items():
            (data / name / "raw" / file).write_bytes(content)
    for letter in "ABCJ":
        for index, pixels in enumerate(draws(letter).integers(0, 256, (5, 28, 28), "u1")):
            save(pixels, data / "notMNIST_small" / letter / f"{index}.png")
    (data / "notMNIST_small/A/empty.png").touch()


def write_tints(root, counts, stream=""):
    for tint, count in counts.items():
        for index in range(count):
            random = draws(tint, stream, index)
            centre = np.array(TINTS[tint]) + random.normal(0, 12, 3)
            image = random.normal(centre, 20, (16, 16, 3)).clip(0, 255).astype("u1")
            save(image, root / tint / f"{index}.png")


def tinted_items(count, stream, tints=("red", "green", "blue")):
    """As a Dataset gives them: PIL images with their labels, in a shuffled order."""
    random = draws("items", stream)
    labels = random.permutation(np.arange(count) % len(tints))
    pixels = [random.normal(TINTS[tints[label]], 30, (16, 16, 3)) for label in labels]
    images = [Image.fromarray(image.clip(0, 255).astype("u1")) for image in pixels]
    return list(zip(images, labels.tolist(), strict=True))


def tinted_datasets():
    return ovnni.from_datasets(
        tinted_items(30, "train"),
        ["red", "green", "blue"],
        validation=tinted_items(24, "validation"),
        test=tinted_items(30, "test"),
        outliers={"yellow": tinted_items(20, "outliers", ["yellow"])},
    )
