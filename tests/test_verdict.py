"""Each rule of the verdict, on data that must set it off, and on data that must not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import fake_data
import ovnni
from ovnni.report.run_record import RunRecord
from running import read_csv, train

pytestmark = [pytest.mark.usefixtures("without_curves"), pytest.mark.xdist_group("trunk")]
KNOWN = ("red", "green", "blue")
QUICK = (
    *("dataset=folder", "dataset.root=data", "dataset.size=[8,8]", "trunk=none", "bootstrap=0"),
    *("architecture.hidden=[16]", "recipe.epochs=8", "recipe.learning_rate=0.01", "method=[mcp]"),
)


def reasons(verdict):
    return {reason["rule"]: reason for reason in verdict["reasons"]}


def evaluated(run, counts, change=lambda image: image):
    """The verdict on new images of these tints."""
    fake_data.write_tints(Path("new"), counts, "verdict")
    for path in Path("new").glob("*/*"):
        change(Image.open(path)).save(path)
    ovnni.evaluate(run.out, "new", out="out")
    return json.loads(Path("out/run.json").read_text())["verdict"]


def test_a_good_model_is_ready(trunk_run):
    verdict = trunk_run.record["verdict"]
    assert (verdict["status"], verdict["model"], verdict["reasons"]) == (
        "Ready",
        "kernel_ovnni",
        [],
    )
    assert "Ready: models/kernel_ovnni" in (trunk_run.out / "report.html").read_text()


def test_without_unknowns_it_is_at_best_ready_with_limits(trunk_run):
    verdict = evaluated(trunk_run, dict.fromkeys(KNOWN, 20))
    assert (verdict["status"], list(reasons(verdict))) == (
        "Ready, with limits",
        ["unknowns_unmeasured"],
    )
    assert "--outliers FOLDER" in reasons(verdict)["unknowns_unmeasured"]["next_step"]


def test_a_class_with_few_test_images_or_none_is_unmeasured(trunk_run):
    verdict = evaluated(trunk_run, {"red": 20, "green": 1, "yellow": 20})
    assert verdict["status"] == "Ready, with limits"
    assert reasons(verdict)["unmeasured_classes"]["text"].endswith(": blue (0), green (1).")


def test_a_threshold_that_rejects_many_known_images_is_not_ready(trunk_run):
    verdict = evaluated(
        trunk_run, dict.fromkeys(KNOWN, 20), lambda image: ImageEnhance.Color(image).enhance(0.3)
    )
    rejected = sum(row["unknown"] == "True" for row in read_csv(Path("out/images.csv")))
    reason = reasons(verdict)["rejects_known"]
    assert (verdict["status"], reason["status"]) == ("Not ready", "Not ready")
    assert f"rejects {rejected} of 60 known images" in reason["text"]
    assert (verdict["counts"]["rejected"], "ovnni calibrate" in reason["next_step"]) == (
        rejected,
        True,
    )


@pytest.mark.parametrize(("yellow", "rule"), [(0, "misses_unknowns"), (40, "some_unknowns_pass")])
def test_unknowns_are_given_by_class(trunk_run, yellow, rule):
    fake_data.write_tints(Path("twins"), {"red": 15}, "twins")
    shutil.copytree("twins/red", "new/crimson")
    verdict = evaluated(trunk_run, dict.fromkeys(KNOWN, 15) | {"yellow": yellow})
    rows = read_csv(Path("out/images.csv"))
    assert verdict["counts"]["unknowns"] == [
        {
            "set": "held_out",
            "class": name,
            "count": count,
            "accepted": sum((row["truth"], row["unknown"]) == (name, "False") for row in rows),
        }
        for name, count in {"crimson": 15, "yellow": yellow}.items()
        if count
    ]
    assert verdict["status"] == ("Ready, with limits" if yellow else "Not ready")
    assert ("crimson" in reasons(verdict)[rule]["text"], len(reasons(verdict))) == (True, 1)


def test_shuffled_labels_are_not_ready(tmp_path):
    fake_data.write_tints(tmp_path / "true", dict.fromkeys(KNOWN, 50))
    paths = sorted(tmp_path.glob("true/*/*"))
    for number, path in zip(fake_data.draws("shuffle").permutation(150), paths, strict=True):
        fake_data.save(Image.open(path), tmp_path / f"data/{KNOWN[number % 3]}/{number}.png")
    run = train(tmp_path, *QUICK)
    assert "Not ready: models/mcp, on data." in run.text
    assert run.record["verdict"]["reasons"][0]["rule"] == "guessing"


def test_a_defect_that_shrinking_hides_is_no_better_than_guessing(tmp_path):
    for number in range(100):
        pixels = fake_data.draws("part", number).integers(60, 200, (72, 72, 3), dtype="u1")
        name = "defective" if number % 5 == 0 else "ok"
        pixels[number % 72, 30] *= name == "ok"
        fake_data.save(pixels, tmp_path / f"data/{name}/{number}.png")
    verdict = train(tmp_path, *QUICK).record["verdict"]
    test = [row["truth"] for row in read_csv(tmp_path / "run/images.csv") if row["split"] == "test"]
    guessing = reasons(verdict)["guessing"]
    assert verdict["status"] == "Not ready"
    assert f"always answering 'ok' gets {test.count('ok')}." in guessing["text"]
    assert "shrunk 9 times" in guessing["next_step"]
    assert "dataset.size, such as 24" in guessing["next_step"]


def test_a_segmenter_that_misses_thin_cracks_is_not_ready(tmp_path):
    for number in range(30):
        pixels = fake_data.draws("slab", number).integers(90, 160, (32, 48, 3), dtype="u1")
        mask = np.zeros((32, 48), "u1")
        mask[number, 5:40], pixels[number, 5:40] = 1, 80
        fake_data.save(pixels, tmp_path / f"data/images/{number}.png")
        fake_data.save(mask, tmp_path / f"data/masks/{number}.png")
    (tmp_path / "data/classes.txt").write_text("background\ncrack\n")
    run = train(
        tmp_path,
        *("dataset=masks", "dataset.root=data", "dataset.size=[16,24]", "trunk=none"),
        *("architecture=custom", "architecture.name=tiny_networks:strided_segmenter"),
        *("recipe=finetune", "recipe.epochs=5", "recipe.learning_rate=0.05"),
        *("method=[mcp]", "bootstrap=0"),
    )
    weak = reasons(run.record["verdict"])["weak_classes"]
    assert run.results["mcp", "", "accuracy"] > 0.95
    assert (weak["status"], "crack (IoU " in weak["text"]) == ("Not ready", True)
    assert "dataset.size" in weak["next_step"]


def test_a_released_runs_verdict_keeps_its_sentences_and_decides_nothing(released_0_2):
    folder = released_0_2 / "runs/adapted"
    sentences = json.loads((folder / "run.json").read_text())["verdict"]
    record = RunRecord.load(folder)
    assert (record.verdict["facts"], record.verdict["status"]) == (sentences, None)
    assert record.headline == "About models/kernel_ovnni:"
