"""Two CPU processes over gloo, on loopback."""

import os
import signal
import socket

import numpy as np
import pytest
import torch
from lightning import Callback
from torch.utils.data import DataLoader

import fake_data
from ovnni import AllVsAllClassifier
from ovnni.training.trainer import make_trainer
from running import ROOT, TINY, finish, start, stored_members, train, train_in_subprocess

pytestmark = [pytest.mark.xdist_group("forks"), pytest.mark.usefixtures("without_curves")]


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )


@pytest.fixture(autouse=True)
def on_loopback_with_the_tests_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))


def two_ranks(top, *overrides, how="plain", cold=False):
    if how == "torchrun":
        return train_in_subprocess(top, *overrides, launcher=torchrun())
    setting = "members_per_device" if how == "sharing" else "devices"
    return train_in_subprocess(top, *overrides, f"trainer.{setting}=2", cold=cold)


@pytest.fixture(scope="module")
def in_one_process(tmp_path_factory):
    """The overrides of a run on masks, and its outcome."""
    tmp_path = tmp_path_factory.mktemp("one_process")
    fake_data.mask_folders(tmp_path / "streets", [("train", 4), ("val", 2), ("test", 7)])
    overrides = (
        *("dataset=masks", f"dataset.root={tmp_path / 'streets'}", "dataset.held_out=[blue]"),
        *(
            "trunk=none",
            "architecture=custom",
            "architecture.name=tiny_networks:segmenter",
            "recipe=finetune",
            "recipe.epochs=10",
            "bootstrap=5",
        ),
        *(
            "dataset.size=[384,384]",
            "recipe.augmentation.crop=[32,32]",
            "method=[ovnni,ovnni_warm]",
        ),
    )
    return overrides, train(tmp_path, *overrides)


@pytest.mark.parametrize("how", ["sharing", "torchrun"])
def test_members_shared_over_ranks_give_the_results_of_one_process(how, in_one_process, tmp_path):
    overrides, single = in_one_process
    shared = two_ranks(tmp_path, *overrides, how=how)
    assert shared.text.count("done in") < single.text.count("done in") == 7
    assert shared.results == pytest.approx(single.results, abs=1e-3, nan_ok=True)
    assert np.load(shared.out / "records/ovnni.npy")["index"].tolist() == list(range(7))


@pytest.mark.parametrize("how", ["plain", "torchrun"])
def test_ddp_matches_one_process_at_the_same_global_batch(how, tmp_path):
    overrides = (
        *TINY,
        "recipe.precision=float64",
        "recipe.batch_size=63",
        "recipe.class_weights=true",
        "method=[ovnni]",
    )
    # Forks share their imports and their hash seed, so one launch is of new interpreters.
    together, single = (
        two_ranks(tmp_path / "two", *overrides, "parallel=ddp", how=how, cold=how == "plain"),
        train(tmp_path / "one", *overrides),
    )
    ours, theirs = stored_members(together.store), stored_members(single.store)
    for name in theirs:
        torch.testing.assert_close(ours[name].tensors, theirs[name].tensors, rtol=0, atol=1e-10)
        assert ours[name].info["key"] != theirs[name].info["key"]
    assert together.results == pytest.approx(single.results, abs=1e-6)
    assert (
        len(np.load(together.out / "records/ovnni.npy")) == single.record["images"]["test"] == 359
    )


@pytest.mark.parametrize(
    ("how", "overrides"),
    [
        ("plain", ["parallel=members,ddp"]),
        ("torchrun", ["parallel=members,ddp"]),
        ("plain", ["parallel=ddp", "hydra/launcher=submitit_local"]),
    ],
)
def test_several_ranks_within_a_multirun(how, overrides, tmp_path):
    two_ranks(
        tmp_path,
        *TINY,
        "method=[ovnni]",
        *overrides,
        f"hydra.sweep.dir={tmp_path / 'sweep'}",
        "-m",
        how=how,
    )
    assert len(list(tmp_path.glob("sweep/*/results.csv"))) == overrides[0].count(",") + 1
    assert (tmp_path / "sweep/report.html").exists()


def test_a_failure_on_either_rank_fails_the_run_and_keeps_the_rest(tmp_path):
    overrides = *TINY, "method=[ovnni,large_init_ensemble]", "init.sigma=1e38", "trainer.devices=2"
    run = finish(start(tmp_path, *overrides), tmp_path)
    assert (run.status, run.text.count("Error")) == (1, 1), run.text
    assert len(stored_members(run.store)) == 8


@pytest.mark.parametrize("how", ["plain", "torchrun"])
def test_a_killed_rank_ends_the_run_with_a_message(how, tmp_path):
    """Were it not noticed, the other rank would train for days."""
    overrides = [*TINY, "recipe.epochs=10000000", "method=[ovnni]"]
    overrides += ["+callbacks.kill={_target_:tiny_networks.KillsTheSecondRank}"]
    if how == "torchrun":
        run = finish(start(tmp_path, *overrides, launcher=torchrun()), tmp_path)
    else:
        run = finish(start(tmp_path, *overrides, "trainer.devices=2"), tmp_path)
    assert run.status != 0
    assert (
        "Stopped by SIGTERM" if how == "torchrun" else "process of this run stopped"
    ) in run.text


def test_a_sigterm_that_the_caller_ignores_does_not_end_training():
    class Signals(Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGTERM)

    heard, batches = [], [(torch.zeros(2, 3), torch.tensor([0, 1]))] * 3
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        trainer = make_trainer(torch.device("cpu"), [Signals()], max_epochs=2)
        trainer.fit(AllVsAllClassifier(torch.nn.Linear(3, 2)), DataLoader(batches, None))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(heard) == 6
