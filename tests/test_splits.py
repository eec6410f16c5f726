"""Splits that stay as they are, and that keep related images on one side."""

import numpy as np
import pytest
import torch

import fake_data
from ovnni.core.errors import OvnniError
from ovnni.data.corpus import DataSettings
from ovnni.data.formats import folder
from ovnni.data.splits.assembly import assemble
from ovnni.evaluation.intervals import resamples
from running import ovnni as command

ROLES = ("train", "validation", "calibration", "test")


def sides(root, **options):
    plan = assemble(folder.load(root, **options), DataSettings())
    return {path: role for role in ROLES for path in getattr(plan, role).sources}


def roles_by_group(by_path, group_of):
    groups = {}
    for path, role in by_path.items():
        groups.setdefault(group_of(path), set()).add(role)
    return groups


def test_an_image_keeps_its_split_when_others_come_and_go(tmp_path):
    for tint in ("red", "blue", "green"):
        fake_data.write_images(tmp_path / tint, tint, 100)
    before = sides(tmp_path)
    assert list(before.values()).count("test") == pytest.approx(60, abs=20)
    fake_data.save(fake_data.texture("new", (12, 12)), tmp_path / "blue/!first.png")
    for path in list(before)[::7]:
        path.unlink()
    after = sides(tmp_path)
    assert {path: before[path] for path in after if path in before}.items() <= after.items()


def shot(name, frame):
    """A little shifted, under another exposure, and with its own noise."""
    random = fake_data.draws(name, frame)
    top, left = random.integers(0, 6, 2)
    view = fake_data.texture(name, (78, 102))[top : top + 72, left : left + 96] / 255
    exposed = 255 * random.uniform(0.6, 1.4) * view ** random.uniform(0.7, 1.4)
    return random.normal(exposed, 3).clip(0, 255).astype("u1")


def test_bursts_and_exposures_are_found_from_their_content(tmp_path):
    shot_of = {}
    for name in [(label, index) for label in "ab" for index in range(15)]:
        for frame in range(5):
            path = tmp_path / name[0] / f"{fake_data.draws(name, frame).integers(10**9)}.jpg"
            shot_of[fake_data.save(shot(name, frame), path)] = name
    groups = roles_by_group(sides(tmp_path), shot_of.get)
    assert {len(roles) for roles in groups.values()} == {1}
    text = command("check", "dataset=folder", f"dataset.root={tmp_path}").text
    assert "150 images are in 30 groups of related images, the largest of 5" in text
    assert (
        max(map(len, roles_by_group(sides(tmp_path, near_copies=False), shot_of.get).values())) > 1
    )


def test_a_near_copy_of_a_test_image_does_not_train(tmp_path):
    for split, count in {"train": 6, "test": 2}.items():
        for name in [(split, label, index) for label in "ab" for index in range(count)]:
            fake_data.save(shot(name, 0), tmp_path / split / name[1] / f"{name[2]}.png")
    leak = fake_data.save(shot(("test", "a", 1), 1), tmp_path / "train/a/leak.png")
    assert leak not in sides(tmp_path)
    (note,) = assemble(folder.load(tmp_path), DataSettings()).notes
    assert f"{leak}: a near-copy of {tmp_path / 'test/a/1.png'}" in note


def test_a_class_that_looks_alike_throughout_is_still_split_and_said_to(tmp_path):
    for label in "ab":
        for frame in range(10):
            fake_data.save(shot(label, frame), tmp_path / label / f"{frame}.png")
    plan = assemble(folder.load(tmp_path), DataSettings())
    assert plan.test.labels.unique().tolist() == [0, 1]
    assert "look alike" in plan.notes[0]


@pytest.mark.parametrize("way", ["subfolders", "pattern", "column"])
def test_named_groups_stay_on_one_side(way, tmp_path):
    rows = ["file,label,group"]
    for label, patient, frame in np.ndindex(2, 12, 3):
        name = f"{'ab'[label]}/p{patient}{'/' if way == 'subfolders' else '_'}{frame}.png"
        fake_data.save(fake_data.texture(name, (9, 9)), tmp_path / name)
        rows.append(f"{name},{'ab'[label]},{patient}")
    if way == "column":
        (tmp_path / "labels.csv").write_text("\n".join(rows))
    by_path = sides(tmp_path, group=r"p(\d+)_" if way == "pattern" else None)
    groups = roles_by_group(
        by_path, lambda path: path.parent if way == "subfolders" else path.name.partition("_")[0]
    )
    assert {len(roles) for roles in groups.values()} == {1}
    assert set(by_path.values()) == set(ROLES)


def test_a_pattern_passes_the_command_line_and_must_match_and_leave_enough_groups(tmp_path):
    fake_data.class_folders(tmp_path / "pets", 12, 1)
    data = "dataset=folder", "dataset.root=pets"
    assert "in 4 groups" in command("check", *data, r"dataset.group=[n]/(\w+)/00[1,2]\.").text
    assert "matches no path" in command("check", *data, "dataset.group=patient").text
    with pytest.raises(OvnniError, match="in only 1 groups"):
        sides(tmp_path / "pets", group=r"train/(\w+)/")


def test_intervals_resample_whole_groups_within_each_part():
    parts, groups = np.array([0, 0, 0, 0, 0, 1, 1]), np.array([9, 4, 9, 4, 7, 0, 9])
    counts = torch.tensor(
        [np.bincount(rows, minlength=7).tolist() for rows in resamples(parts, groups, 50)]
    )
    assert torch.equal(counts[:, :2], counts[:, 2:4])
    assert (counts[:, [0, 1, 4]].sum(1) == 3).all()
    assert (counts[:, 5:].sum(1) == 2).all()
    assert counts[:, 0].unique().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("are_clips", [True, False])
def test_names_join_frames_only_where_the_pictures_bear_them_out(are_clips, tmp_path):
    """Frames share too little to be near-copies. The others are named by breed."""
    for label, clip, frame in np.ndindex(2, 10, 4):
        shared = fake_data.texture((label, clip) if are_clips else (label, clip, frame), (64, 64))
        own = fake_data.texture(("own", label, clip, frame), (64, 64))
        pixels = (0.42 * shared + 0.58 * own).astype("u1")
        fake_data.save(pixels, tmp_path / "ab"[label] / f"take {clip}-frame{frame:03}.png")
    plan = assemble(folder.load(tmp_path), DataSettings())
    assert plan.census.group_sizes == ([4] * 20 if are_clips else [])

    for number, path in enumerate(sorted(tmp_path.rglob("*.png"))):
        path.rename(path.with_name(f"{number}.png"))
    assert sum(assemble(folder.load(tmp_path), DataSettings()).census.group_sizes) < 20
