"""No crash loses work, and no damage goes unnoticed."""

import errno
import os
import random
import re
import resource
import signal
import time
from contextlib import suppress
from threading import Event

import pytest
import torch

import fake_data
from ovnni.store.members import Entry, Store, read_info
from ovnni.training import checkpoint
from ovnni.training.watcher import Watcher
from running import (
    PATIENCE,
    TINY,
    Crash,
    crash_on_call,
    finish,
    ovnni,
    start,
    stored_members,
    train,
    train_in_subprocess,
)

pytestmark = [pytest.mark.xdist_group("forks"), pytest.mark.usefixtures("without_curves")]

LONGER = (
    *("architecture.hidden=[32,32]", "architecture.batch_norm=true", "architecture.dropout=0.1"),
    *("recipe.augmentation.shift=1", "bootstrap=0", "method=[ovnni,tradi,confidnet]"),
)


def epochs_done(top):
    """By job for those under way, and the number of finished members."""
    store, done = Store(top / "store"), {}
    for path in store.files("resume"):
        with suppress(FileNotFoundError):
            info = read_info(path)
            done[info["name"]] = len(info["losses"])
    return done, len(store.files("members"))


def wait_for_progress(process, top):
    before, deadline = epochs_done(top), time.monotonic() + PATIENCE
    while epochs_done(top) == before:
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_identical(run, unbroken):
    ours, theirs = stored_members(run.store), stored_members(unbroken.store)
    torch.testing.assert_close(
        *({n: e.tensors for n, e in m.items()} for m in (ours, theirs)), rtol=0, atol=0
    )
    assert (run.out / "results.csv").read_text() == (unbroken.out / "results.csv").read_text()


@pytest.mark.parametrize(
    ("kills", "epochs"), [(2, 20), pytest.param(20, 100, marks=pytest.mark.soak)]
)
def test_kills_at_random_moments_end_in_the_result_of_an_unbroken_run(kills, epochs, tmp_path):
    overrides, moments, saved = (*LONGER, f"recipe.epochs={epochs}"), random.Random(0), {}
    for _ in range(kills):
        process = start(tmp_path, *overrides)
        wait_for_progress(process, tmp_path)
        time.sleep(moments.uniform(0, 0.5))
        process.kill()
        killed = finish(process, tmp_path)
        assert killed.status == -signal.SIGKILL
        for name, epoch in re.findall(r"Resuming (.*) after epoch (\d+)", killed.text):
            assert int(epoch) == saved[name]
        saved, _ = epochs_done(tmp_path)
    assert_identical(
        train_in_subprocess(tmp_path, *overrides),
        train_in_subprocess(tmp_path / "unbroken", *overrides),
    )
    assert not list((tmp_path / "store/resume").glob("*.safetensors"))


def test_a_crash_between_two_members_of_a_pack_loses_nothing(tmp_path, monkeypatch):
    crash_on_call(monkeypatch, Store, "write", 3)
    with pytest.raises(Crash):
        train(tmp_path, *TINY, "method=[ova]")
    assert len(stored_members(tmp_path / "store")) == 2
    run = train(tmp_path, *TINY, "method=[ova]")
    assert "(7 packed) after epoch 2" in run.text
    assert_identical(run, train(tmp_path / "unbroken", *TINY, "method=[ova]"))


def test_a_state_that_is_written_while_training_goes_on_is_that_of_its_epoch(tmp_path, monkeypatch):
    write, is_writing, has_trained_on = Entry.write, Event(), Event()

    def late_write(entry, path):
        if len(entry.info["losses"]) == 3:
            is_writing.set()
            assert has_trained_on.wait(60), "Training waited for the file."
        write(entry, path)

    def epoch_ended(_, job, epoch, losses):
        if epoch == 3:
            assert is_writing.wait(60)

    def stepped(*_):
        if is_writing.is_set():
            has_trained_on.set()
            raise Crash

    overrides = *TINY, "method=[mcp]", "recipe.epochs=5"
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "MOST_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(Entry, "write", late_write)
        patch.setattr(Watcher, "epoch_ended", epoch_ended)
        patch.setattr(checkpoint.EpochCheckpoint, "on_train_batch_end", stepped)
        with pytest.raises(Crash):
            train(tmp_path, *overrides)
    run = train(tmp_path, *overrides)
    assert "after epoch 3" in run.text
    assert_identical(run, train(tmp_path / "unbroken", *overrides))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_enet_with_augmentation_resumes_bit_for_bit(optimizer, tmp_path, monkeypatch):
    fake_data.camvid(tmp_path / "data")
    overrides = "+experiment=camvid_ovnni", "+budget=smoke", "method=[mcp]", "recipe.epochs=3"
    overrides += f"paths.data={tmp_path / 'data'}", f"recipe.optimizer={optimizer}"
    crash_on_call(monkeypatch, Watcher, "epoch_ended", 2)
    with pytest.raises(Crash):
        train(tmp_path, *overrides)
    run = train(tmp_path, *overrides)
    assert "Resuming all-vs-all after epoch 2" in run.text
    assert_identical(run, train(tmp_path / "unbroken", *overrides))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_gives_a_message_a_failing_status_and_an_intact_store(number, tmp_path):
    process = start(tmp_path, *TINY, "method=[mcp]", "recipe.epochs=100000")
    wait_for_progress(process, tmp_path)
    process.send_signal(number)
    stopped = finish(process, tmp_path)
    assert stopped.status == 128 + number
    assert stopped.text.splitlines()[-1].startswith(f"Stopped by {number.name}")
    assert "Traceback" not in stopped.text
    assert re.findall("unfinished|damaged|half-written", ovnni("store").text) == ["unfinished"]


def test_a_full_disk_gives_a_message_and_leaves_the_store_intact(tmp_path):
    before = train(tmp_path, *TINY, "method=[mcp]")
    limit = 40_000, 40_000  # A member fits, and a pack's resume state does not.
    process = start(
        tmp_path,
        *TINY,
        "method=[ovnni]",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    stopped = finish(process, tmp_path)
    assert stopped.status == 1
    assert re.search(r"Error: \S*store/resume.*Free some space", stopped.text), stopped.text
    assert list(stored_members(before.store)) == ["all-vs-all"]
    assert not list(before.store.rglob("*.partial"))


def test_a_read_only_store_serves_its_members_and_refuses_new_ones(tmp_path, monkeypatch):
    before, real_open = train(tmp_path, *TINY, "method=[mcp]"), os.open

    def refusing(path, flags, *arguments, **options):  # File modes would not stop root.
        if str(before.store) in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        return real_open(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)
    assert train(tmp_path, *TINY, "method=[mcp]", out="again").results == before.results
    assert "It is read-only" in train(tmp_path, *TINY, "method=[ovnni]", fails=True).text
    assert list(stored_members(before.store)) == ["all-vs-all"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b[:300], lambda b: b""]
)
def test_a_damaged_member_is_named_and_trained_again(damage, tmp_path):
    before = train(tmp_path, *TINY, "method=[mcp]")
    (path,) = Store(before.store).files("members")
    path.write_bytes(damage(path.read_bytes()))
    assert "damaged" in ovnni("store").text
    after = train(tmp_path, *TINY, "method=[mcp]", out="again")
    assert "damaged in the store, so trained again: all-vs-all" in after.text
    assert after.results == before.results


def test_two_runs_that_want_one_member_train_it_once(tmp_path):
    overrides = *TINY, "method=[mcp]"
    key = train(tmp_path / "probe", *overrides).record["members"][0]["key"]
    with Store(tmp_path / "store").locked([key]):
        processes = [
            start(tmp_path, *overrides, f"hydra.run.dir={tmp_path / name}") for name in "ab"
        ]
        for process in processes:
            assert any("Waiting for another run" in line for line in process.stdout)
    outcomes = [finish(process, tmp_path) for process in processes]
    assert [outcome.status for outcome in outcomes] == [0, 0]
    assert sorted("done in" in outcome.text for outcome in outcomes) == [False, True]


def test_the_store_lists_members_and_prunes_only_what_is_asked(tmp_path):
    run = train(tmp_path, *TINY, "method=[ovnni]")
    keys = {name: entry.info["key"] for name, entry in stored_members(run.store).items()}
    assert re.search(
        rf"{keys['3 vs rest']} +member +digits +3 vs rest +0.0 +0.01", ovnni("store").text
    )
    for harmless in (
        [],
        ["--older-than", 1],
        ["--dataset", "mnist"],
        ["--dataset", "digits", "--dry-run"],
    ):
        assert ovnni("store", "prune", *harmless).status == 0
    assert ovnni("store", "prune", "").status == 1
    assert len(stored_members(run.store)) == 8
    ovnni("store", "prune", keys["3 vs rest"][:8])
    assert set(keys) - set(stored_members(run.store)) == {"3 vs rest"}
    with Store(run.store).locked([keys["all-vs-all"]]):
        ovnni("store", "prune", "--dataset", "digits")
    assert list(stored_members(run.store)) == ["all-vs-all"]
