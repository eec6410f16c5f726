import warnings

import pytest
import torch

import fake_data
import scored_masks
from exporting import assert_onnx_agrees
from ovnni.core.member import Augmentation
from ovnni.data.augmentation import augment
from ovnni.methods import METHODS
from ovnni.training.checkpoint import EpochCheckpoint
from ovnni.training.watcher import Watcher
from running import (
    SMALL_TRUNK,
    TINY,
    Crash,
    assert_results_follow_from_the_records,
    crash_on_call,
    read_csv,
    stored_members,
    train,
    train_in_subprocess,
)
from running import ovnni as command

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
needs_accelerator = pytest.mark.skipif(ACCELERATOR is None, reason="needs a GPU")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_bf16_changes_the_arithmetic_and_the_key_but_not_the_stored_type(tmp_path):
    runs = [
        train(tmp_path / p, *TINY, "method=[ovnni]", f"recipe.precision={p}")
        for p in ("float32", "bf16")
    ]
    full, mixed = (stored_members(run.store)["3 vs rest"] for run in runs)
    assert full.info["key"] != mixed.info["key"]
    torch.testing.assert_close(full.tensors, mixed.tensors, rtol=0, atol=0.05)
    assert not torch.equal(*(member.tensors["weights/layers.0.weight"] for member in (full, mixed)))


@needs_accelerator
@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_a_gpu_gives_nearly_the_cpus_results(compiled, tmp_path):
    gpu = train(tmp_path / "gpu", *TINY, f"trainer.compile={compiled}", "trainer.accelerator=auto")
    cpu = train(tmp_path / "cpu", *TINY, "trainer.accelerator=cpu")
    assert not gpu.record["device"].startswith("cpu")
    assert gpu.results == pytest.approx(cpu.results, abs=0.03)


@needs_accelerator
def test_every_pixel_method_runs_on_a_gpu(tmp_path):
    fake_data.camvid(tmp_path / "data")
    run = train(tmp_path, "+experiment=camvid_table", "+budget=smoke", "trainer.accelerator=auto")
    for method in run.record["costs"]:
        assert_results_follow_from_the_records(run, method)


@needs_accelerator
def test_every_image_method_scores_on_a_gpu_as_on_a_cpu(tmp_path):
    overrides = *TINY, "dataset.limit=400", "ensemble_size=3", f"method=[{','.join(METHODS)}]"
    gpu = train(tmp_path, *overrides, "trainer.accelerator=auto", out="gpu")
    cpu = train(tmp_path, *overrides, out="cpu")
    sampled = "mc_dropout", "tradi", "swag", "laplace"
    assert gpu.results.keys() == cpu.results.keys()
    aurocs = {k: v for k, v in gpu.results.items() if k[2] == "auroc" and k[0] not in sampled}
    assert aurocs == pytest.approx({key: cpu.results[key] for key in aurocs}, abs=0.01)


@needs_accelerator
def test_a_classifier_from_a_gpu_gives_its_answers_on_a_cpu(tmp_path):
    for split, count in {"train": 60, "test": 20}.items():
        fake_data.write_tints(
            tmp_path / "pets" / split, dict.fromkeys(fake_data.TINTS, count), split
        )
    overrides = "dataset=folder", "dataset.root=pets", "dataset.held_out=[yellow]", "bootstrap=0"
    run = train(tmp_path, *overrides, *SMALL_TRUNK, "trainer.accelerator=auto")
    assert any("adapted" in name for name in stored_members(run.store))
    in_training = {row["file"]: row for row in read_csv(run.out / "images.csv")}
    for device in ("cpu", ACCELERATOR.type):
        arguments = run.out, "pets/test", "--device", device, "--out", device
        assert command("predict", *arguments).status == 0
        rows = read_csv(tmp_path / device / "predictions.csv")
        for column in ("label", "unknown"):
            assert sum(row[column] == in_training[row["file"]][column] for row in rows) >= 77
    assert command("evaluate", run.out, "pets/test", "--out", "evaluated").status == 0
    assert command("calibrate", run.out, "pets/test", "--keep", 0.8, "--out", "new").status == 0
    assert command("suggest", run.out, "pets/test", "--count", 2, "--out", "next").status == 0
    assert_onnx_agrees(run.out, tmp_path, "--fixed-size")


@needs_accelerator
def test_a_segmenter_on_a_trunk_gives_nearly_the_cpus_results(tmp_path):
    fake_data.mask_folders(tmp_path / "streets")
    overrides = "dataset=masks", "dataset.root=streets", "dataset.held_out=[blue]", "bootstrap=0"
    overrides += *SMALL_TRUNK, "dataset.size=[32,48]", "trunk.mixed_precision=false"
    gpu = train(tmp_path, *overrides, "trainer.accelerator=auto", out="gpu")
    assert gpu.results == pytest.approx(train(tmp_path, *overrides, out="cpu").results, abs=0.03)
    assert command("predict", gpu.out, "streets/test/images", "--out", "predicted").status == 0


@needs_cuda
@pytest.mark.parametrize(
    "network",
    [
        (
            "+experiment=camvid_ovnni",
            "dataset.size=[48,64]",
            "dataset.limit=5",
            "recipe.batch_size=3",
        ),
        (*TINY, "architecture.dropout=0.2", "architecture.batch_norm=true", "dataset.limit=201"),
    ],
    ids=["enet", "mlp"],
)
def test_replayed_packs_that_resume_train_as_single_members_do(network, tmp_path, monkeypatch):
    fake_data.camvid(tmp_path / "data")
    overrides = *network, f"paths.data={tmp_path / 'data'}", "method=[ovnni]", "bootstrap=0"
    # Batches of two shapes, and no Adam, which would magnify the rounding of tiny gradients.
    overrides += "recipe.epochs=3", "recipe.optimizer=sgd", "recipe.learning_rate=0.01"
    overrides += "recipe.precision=float64", "trainer.accelerator=cuda"
    with monkeypatch.context() as patch:
        crash_on_call(patch, Watcher, "epoch_ended", 1)
        with pytest.raises(Crash):
            train(tmp_path / "replayed", *overrides)
    resumed = train(tmp_path / "replayed", *overrides)
    assert "packed) after epoch 1" in resumed.text
    monkeypatch.setattr("ovnni.training.job.can_be_replayed", lambda _: False)
    monkeypatch.setattr("ovnni.training.plan._pack_size", lambda *_: 1)
    replayed, single = map(stored_members, [resumed.store, train(tmp_path, *overrides).store])
    for name, member in single.items():
        torch.testing.assert_close(replayed[name].tensors, member.tensors, rtol=0, atol=1e-6)


@needs_cuda
@pytest.mark.parametrize("name", ["camvid", "cifar10", "streethazards"])
def test_a_training_step_never_waits_for_the_gpu(name, tmp_path, monkeypatch):
    getattr(fake_data, name)(tmp_path / "data")
    watched = []

    def watch_the_next_step(_, trainer, *rest):
        watched.append(trainer.current_epoch > 0 and not trainer.is_last_batch)
        torch.cuda.set_sync_debug_mode("error" if watched[-1] else "default")

    monkeypatch.setattr(EpochCheckpoint, "on_train_batch_end", watch_the_next_step)
    overrides = f"+experiment={name}_ovnni", "+budget=smoke", "recipe.epochs=2"
    try:
        train(tmp_path, *overrides, "recipe.batch_size=2", "trainer.accelerator=cuda")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert any(watched)


@needs_cuda
def test_scoring_a_batch_of_masks_waits_for_the_gpu_as_often_as_scoring_two(monkeypatch):
    monkeypatch.setattr("ovnni.evaluation.loop.batch_factor", lambda *_: 8)

    def waits(images):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                scored_masks.evaluated("cuda", [(16, 24)] * images)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    waits(2)  # Libraries may wait as they start.
    assert 0 < waits(40) == waits(2)


@needs_cuda
def test_scoring_a_batch_of_photos_takes_bounded_gpu_memory():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    scored_masks.evaluated("cuda", [(3000, 4000)] * 8)
    assert torch.cuda.max_memory_allocated() - before < 2 * 2**30


@needs_accelerator
def test_members_that_share_a_gpu_give_nearly_the_results_of_one_process(tmp_path):
    overrides = *TINY, "trainer.accelerator=auto"
    shared = train_in_subprocess(tmp_path / "shared", *overrides, "trainer.members_per_device=3")
    assert shared.results == pytest.approx(train(tmp_path / "one", *overrides).results, abs=0.03)


@needs_accelerator
def test_augmentation_on_a_gpu_is_that_on_the_cpu():
    how = Augmentation(flip=True, shift=2, scale=(0.6, 1.4), crop=(20, 24), jitter=0.3)
    images, masks = torch.rand(8, 3, 31, 47), torch.randint(9, (8, 31, 47), dtype=torch.int16)
    batches = []
    for device in ("cpu", ACCELERATOR):
        torch.manual_seed(0)
        batches.append([part.cpu() for part in augment(images.to(device), masks.to(device), how)])
    torch.testing.assert_close(batches[0][0], batches[1][0], rtol=0, atol=1e-3)
    assert (batches[0][1] == batches[1][1]).float().mean() > 0.99


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("parallel", ["members", "ddp"])
def test_two_gpus_give_nearly_the_results_of_one(parallel, tmp_path):
    overrides = *TINY, "trainer.accelerator=cuda"
    two = train_in_subprocess(
        tmp_path / "two", *overrides, "trainer.devices=2", f"parallel={parallel}"
    )
    assert two.results == pytest.approx(train(tmp_path / "one", *overrides).results, abs=0.03)
