import json
import re
import shutil
import struct
from statistics import fmean, stdev

import numpy as np
import pytest
from wandb.proto import wandb_internal_pb2

import fake_data
from ovnni.report import dashboard
from ovnni.report.markup import Table
from ovnni.report.papers import PAPERS
from ovnni.report.run_record import RunRecord
from ovnni.report.style import in_legible_groups, look
from running import TINY, ovnni, read_csv, train, train_in_subprocess


def test_many_methods_are_spread_over_figures_with_mcp_in_each():
    names = ["mcp", *(f"method_{number}" for number in range(24))]
    assert in_legible_groups(names[:10]) == {"": names[:10]}
    assert in_legible_groups(names) == {
        "": names[:9],
        "_2": ["mcp", *names[9:17]],
        "_3": ["mcp", *names[17:]],
    }


def test_intervals_match_the_binomial_and_differences_are_paired(tmp_path):
    run = train(tmp_path, *TINY, "bootstrap=600", "method=[mcp,energy]")
    accuracy = read_csv(run.out / "results.csv")[0]
    value, low, high = (float(accuracy[name]) for name in ("value", "low", "high"))
    known = (np.load(run.out / "records/mcp.npy")["truth"] >= 0).sum()
    assert high - low == pytest.approx(2 * 1.96 * (value * (1 - value) / known) ** 0.5, rel=0.15)
    assert low < value < high
    gaps = {row["metric"]: row for row in read_csv(run.out / "differences.csv")}
    assert [gaps["accuracy"][name] for name in ("value", "low", "high")] == ["0", "0", "0"]
    expected = run.results["energy", "held_out", "auroc"] - run.results["mcp", "held_out", "auroc"]
    assert (
        float(gaps["auroc"]["low"])
        < float(gaps["auroc"]["value"])
        == pytest.approx(expected, abs=1e-6)
    )


@pytest.mark.xdist_group("runs")
def test_pixel_intervals_resample_images_not_pixels(pixel_run):
    records = np.load(pixel_run.out / "records/mcp.npy")
    right, wrong = records["binned"][:, :2].sum(2).T
    each, row = right / (right + wrong), RunRecord.load(pixel_run.out).row("mcp", "accuracy")
    assert len(records) == 5
    assert (records["ranked"].sum(2) == records["binned"].sum(2)).all()
    assert each.min() <= row.low < row.value < row.high <= each.max()
    assert row.high - row.low > 1.5 * each.std() / 5**0.5


def test_a_report_over_seeds_gives_their_mean_and_deviation_and_counts_a_repeat_once(tmp_path):
    runs = [
        train(tmp_path, *TINY, "method=[mcp]", f"seed={seed}", out=f"runs/{seed}")
        for seed in range(3)
    ]
    shutil.copytree(runs[0].out, tmp_path / "runs/again")
    train(tmp_path, *TINY, "method=[mcp]", "recipe.epochs=1", out="other")
    assert ovnni("report", "runs", "other").status == 0
    values = [100 * run.results["mcp", "held_out", "auroc"] for run in runs]
    for name in ("report.html", "tables.md"):
        assert (
            f"{fmean(values):.2f} ± {stdev(values):.2f}" in (tmp_path / "report" / name).read_text()
        )
    assert "default recipe.epochs=1" in (tmp_path / "report/report.html").read_text()
    assert "no finished run" in ovnni("report", "store").text


@pytest.mark.usefixtures("with_figures")
def test_names_from_users_data_stay_text(tmp_path):
    for name, tint in {"<b>": "red", "=1+1": "blue", "$x^$": "green"}.items():
        fake_data.write_images(tmp_path / "pets" / name, tint, 8)
    fake_data.write_images(tmp_path / "=<i>|_$\\oops$", "noise", 4)
    (tmp_path / "pets/<b>/<script>.png").touch()
    data = (
        "dataset=folder",
        "dataset.root=pets",
        "dataset.outliers==<i>|_$\\oops$",
        "dataset.size=[8,8]",
    )
    run = train(tmp_path, *data, *TINY, "trunk=none", "method=[mcp]")
    page = (run.out / "report.html").read_text()
    assert not re.search("<(b|i)>|<script>.png", page)
    assert "&lt;script&gt;.png is unreadable" in page
    assert set(re.findall('(?:src|href)="(.{5})', page)) == {"data:"}
    assert {row["outlier_set"] for row in read_csv(run.out / "results.csv")} == {
        "",
        "'=<i>|_$\\oops$",
    }


def test_markdown_and_latex_escape_their_own_syntax():
    table = Table(
        "T", "", ["Name", "N"], [["a|b <i> [x](y) 5% a_b _c_ \\input{z}", "1 ± 2 [0, 3]"]]
    )
    assert r"| a\|b \<i\> [x\](y) 5% a_b \_c\_ \\input{z} | 1 ± 2 [0, 3] |" in table.markdown()
    assert r"5\% a\_b \_c\_ \textbackslash{}input\{z\} & 1 $\pm$ 2" in table.latex()


def test_methods_of_one_table_look_different_without_colour():
    table = PAPERS["ovnni_mnist"].rows.keys() | {"sine_ensemble"}
    assert (
        len({look(name)["color"] for name in table})
        == len({look(name)["marker"] for name in table})
        == 10
    )


def wandb_records(path):
    """After a 7-byte header, the file is a LevelDB log: records in pieces, in blocks of 32 KiB."""
    content, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (room := -place % 32768) in range(1, 7):
            place += room
            continue
        length, kind = struct.unpack_from("<HB", content, place + 4)
        pieces += content[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # Whole, or the last piece.
            yield wandb_internal_pb2.Record.FromString(pieces)
            pieces = b""


def offline_run(out):
    """The group, and every logged row, read back from W&B's own file."""
    (path,) = out.glob("wandb/offline-run-*/*.wandb")
    group, history = None, []
    for record in wandb_records(path):
        group = record.run.run_group if record.HasField("run") else group
        if record.HasField("history"):
            history.append(
                {
                    (item.key or item.nested_key[0]): json.loads(item.value_json)
                    for item in record.history.item
                }
            )
    return group, history


@pytest.mark.xdist_group("runs")
def test_wandb_gets_every_curve_and_each_dashboard_panel_names_a_logged_key(pixel_run):
    _, history = offline_run(pixel_run.out)
    logged, record = {key for row in history for key in row}, RunRecord.load(pixel_run.out)
    for member in record.members:
        key = f"train_loss/{member['name']}"
        assert [row[key] for row in history if key in row] == member["curves"]["train_loss"]
    assert history[-1]["auroc/held_out/ovnni"] == record.value("ovnni", "auroc", "held_out")
    assert list(pixel_run.out.glob("wandb/offline-run-*/files/media/images/mask/*.png"))

    sections = dashboard.workspace(record, "someone", "ovnni").sections
    assert [section.name for section in sections] == ["Comparison", "Members", "Figures", "Masks"]
    for panel in (panel for section in sections for panel in section.panels):
        if pattern := getattr(panel, "metric_regex", None):
            assert any(re.search(pattern, key) for key in logged)
            keys = [panel.x]
        else:
            keys = (
                getattr(panel, "metrics", None)
                or getattr(panel, "media_keys", None)
                or [panel.table_name]
            )
        assert set(keys) <= logged
    assert "needs W&B online" in ovnni("dashboard", pixel_run.out, "--entity", "someone").text


@pytest.mark.xdist_group("forks")
@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_a_sigma_sweep_is_one_wandb_group_and_ends_with_the_papers_curve(launcher, tmp_path):
    sweep = tmp_path / "sweep7"
    overrides = "+experiment=sine_sigma", "+budget=smoke", "dataset=digits", "init.sigma=0.1,0.5"
    train_in_subprocess(
        tmp_path,
        *overrides,
        f"hydra/launcher={launcher}",
        "logger=wandb",
        f"hydra.sweep.dir={sweep}",
        "-m",
    )
    assert [offline_run(sweep / job)[0] for job in "01"] == ["sweep7", "sweep7"]
    assert (sweep / "figures/sigma.png").exists()
    record = RunRecord.load(sweep / "1")
    pooled = record.row("sine_ensemble", "neg_log_auroc_error", "held_out")
    own = -np.log(1 - record.value("sine_ensemble", "auroc", "held_out"))
    assert pooled.low < pooled.value < pooled.high
    assert own == pytest.approx(pooled.value, abs=pooled.high - pooled.low)
    assert len(record.members) == 24
