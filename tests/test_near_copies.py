"""Copies of one photo are joined, however they are turned, and distinct images are not."""

from collections import defaultdict
from contextlib import closing
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fake_data import draws, texture
from ovnni.data.checks.near_copies import Thumbnails, thumbnail_of
from ovnni.data.splits.look_alikes import look_alike_pairs
from ovnni.data.splits.pairs import components

TURNS = 8


def turned(pixels, turn):
    return np.rot90(pixels[:, ::-1] if turn % 2 else pixels, turn // 2)


def saved_again(pixels):
    content = BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=90)
    return np.asarray(Image.open(content))


def shot(name, frame):
    """It is not square, and is shifted, exposed and saved in a way of its own."""
    random = draws(name, frame)
    top, left = random.integers(0, 6, 2)
    view = texture(name, (78, 102))[top : top + 72, left : left + 96] / 255
    exposed = 255 * random.uniform(0.6, 1.2) * view ** random.uniform(0.7, 1.4)
    return saved_again(exposed.clip(0, 255).astype("u1"))


def part(name, view):
    """An object of its own, of which a fixed camera sees mostly what all of them share."""
    size = 144, 192
    return (0.78 * texture(("view", view), size) + 0.22 * texture(name, size)).astype("u1")


def grouped(photos, class_of=lambda name: 0):
    """`photos` holds (name, pixels). Gives the names in each group, and the notes."""
    findings = SimpleNamespace(inspections={}, notes=[])
    classes = np.array([class_of(name) for name, _ in photos])
    with closing(Thumbnails()) as thumbnails:
        for index, (_, pixels) in enumerate(photos):
            image = torch.from_numpy(pixels.copy()).permute(2, 0, 1)
            thumbnail = thumbnails.add(thumbnail_of(image), image.shape[1:])
            findings.inspections[index] = SimpleNamespace(thumbnail=thumbnail)
        sources, sides = list(findings.inspections), np.zeros_like(classes)
        pairs = look_alike_pairs(findings, thumbnails, sources, classes, sides)
    groups = defaultdict(list)
    for (name, _), group in zip(photos, components(len(photos), pairs), strict=True):
        groups[group].append(name)
    return sorted(groups.values()), findings.notes


@pytest.mark.parametrize("turn", range(1, TURNS))
def test_a_turned_copy_is_found_though_it_is_shifted_and_exposed_otherwise(turn):
    photos = [(name, shot(name, 0)) for name in range(12)] + [(0, turned(shot(0, 1), turn))]
    assert grouped(photos) == ([[0, 0], *([name] for name in range(1, 12))], [])


def test_many_copies_of_every_photo_make_one_group_each():
    """Each file comes four times, so an image's nearest neighbours are all the same file."""
    photos = [
        (name, turned(shot(name, copy % 5), copy % 5)) for name in range(5) for copy in range(20)
    ]
    assert grouped(photos) == ([[name] * 20 for name in range(5)], [])


def test_a_burst_that_outnumbers_the_rest_of_its_class_is_one_group():
    photos = [(0, shot(0, frame)) for frame in range(30)]
    photos += [(name, shot(name, 0)) for name in range(1, 20)]
    assert grouped(photos) == ([[0] * 30, *([name] for name in range(1, 20))], [])


@pytest.mark.parametrize(("views", "classes"), [(1, 1), (4, 1), (4, 3)])
def test_objects_under_fixed_cameras_are_distinct_but_for_a_true_copy(views, classes):
    photos = [(name, part(name, name % views)) for name in range(48)]
    photos.append((0, saved_again(turned(part(0, 0), 1))))
    groups, (note,) = grouped(photos, class_of=lambda name: name % classes)
    assert groups == [[0, 0], *([name] for name in range(1, 48))]
    assert "fixed camera" in note


def test_copies_of_every_object_under_a_fixed_camera_are_found():
    photos = [
        (name, saved_again(turned(part(name, 0), turn))) for name in range(12) for turn in (0, 1, 2)
    ]
    assert grouped(photos)[0] == [[name] * 3 for name in range(12)]


def test_a_class_is_no_copy_of_its_mirror_image():
    photos = [
        ((is_mirrored, name), turned(shot(name, turn), turn + is_mirrored))
        for is_mirrored in (0, 1)
        for name in range(6)
        for turn in (0, 4)
    ]
    groups, _ = grouped(photos, class_of=lambda name: name[0])
    assert groups == [[(is_mirrored, name)] * 2 for is_mirrored in (0, 1) for name in range(6)]
