import pytest
import torch

import fake_data
from ovnni.data.augmentation import augment
from ovnni.member import Augmentation
from running import TINY, stored_members, train, train_in_subprocess

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
needs_accelerator = pytest.mark.skipif(ACCELERATOR is None, reason="needs a GPU")


def test_bf16_changes_the_arithmetic_and_the_key_but_not_the_stored_type(tmp_path):
    runs = [
        train(tmp_path / p, *TINY, "method=[ovnni]", f"recipe.precision={p}")
        for p in ("float32", "bf16")
    ]
    full, mixed = (stored_members(run.store)["3 vs rest"] for run in runs)
    assert full.info["key"] != mixed.info["key"]
    torch.testing.assert_close(full.tensors, mixed.tensors, rtol=0, atol=0.05)
    assert not torch.equal(*(each.tensors["weights/layers.0.weight"] for each in (full, mixed)))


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
    assert all(0 <= run.results[name, "held_out", "auroc"] <= 1 for name in run.record["costs"])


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
        batches.append([each.cpu() for each in augment(images.to(device), masks.to(device), how)])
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
