"""Apple's GPU, CUDA graphs, old NVIDIA GPUs and Windows, each on a stand-in."""

import os
import re
import sys
from contextlib import nullcontext
from copy import deepcopy
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import fake_data
from apple_device import apple_device, tensors_in
from ovnni.core.errors import OvnniError
from ovnni.data.images import reading
from ovnni.data.images.heic import register_heic
from ovnni.devices import world
from ovnni.devices.hardware import Hardware
from ovnni.networks.packing import Separate
from ovnni.training.objectives import Loss
from ovnni.training.replay import ReplayedStep
from running import ROOT, SMALL_TRUNK, TINY, read_csv, stored_members, train
from running import ovnni as command

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (lambda weight: (2 * weight).double(), "float64"),
        (lambda weight: weight.sum(dtype=torch.float64), "float64"),
        (lambda weight: weight + torch.ones(2), "both mps and cpu"),
        (lambda weight: weight.detach().numpy(), "NumPy"),
        (lambda weight: weight.data.normal_(generator=torch.Generator()), "generator"),
        (torch.pdist, "no _pdist_forward"),
        (lambda weight: nn.utils.get_total_norm(weight, foreach=True), "foreach"),
    ],
)
def test_the_stand_in_for_apples_device_refuses_what_it_does(refused, message):
    with apple_device():
        weight = nn.Linear(2, 2).to("mps").weight
        assert (weight.device.type, weight.cpu().double().device.type) == ("mps", "cpu")
        with pytest.raises((TypeError, RuntimeError), match=message):
            refused(weight)


def untraced(module, example, *_, **__):
    """Tracing cannot run inside the stand-in. It is enough that it gets nothing from the device."""
    assert all(tensor.is_cpu for tensor in [example, *module.parameters(), *module.buffers()])
    return mock.MagicMock(**{"model_proto.SerializeToString.return_value": b""})


def test_the_default_run_on_images_works_on_apples_device(tmp_path, without_curves):
    for split, count in {"train": 20, "test": 4}.items():
        fake_data.write_tints(tmp_path / split, dict.fromkeys(fake_data.TINTS, count), split)
    overrides = "dataset=folder", "dataset.root=.", "dataset.held_out=[yellow]", "bootstrap=0"
    overrides += *SMALL_TRUNK, "recipe.steps=10", "trunk.adapt.steps=1"
    overrides += "trunk.adapt.min_held_back=1", "trainer.accelerator=auto"
    with apple_device() as operators, mock.patch("ovnni.model.backends.graphs.traced", untraced):
        run = train(tmp_path / "top", *overrides)
        assert command("predict", run.out, "test", "--device", "mps", "--out", "out").status == 0
    assert run.record["device"].startswith("mps")
    assert any("adapted" in name for name in stored_members(run.store))
    assert {"convolution", "native_layer_norm_backward", "_fused_adamw_"} <= operators
    assert run.results["kernel_ovnni", "", "accuracy"] == 1
    for row in read_csv(tmp_path / "out/predictions.csv"):
        assert row["label"] in row["file"] or "yellow" in row["file"]


class RecordedGraph(TorchDispatchMode):
    """As a CUDA graph does, it reruns the recorded kernels on the recorded tensors."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.kernels.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, recorded in self.kernels:
                results = tensors_in(operator(*args, **kwargs))
                for target, result in zip(tensors_in(recorded), results, strict=True):
                    target.copy_(result)


def graphs_on_a_cpu():
    return mock.patch.multiple(
        torch.cuda,
        CUDAGraph=RecordedGraph,
        graph=lambda graph, *_: graph,
        default_generators={None: torch.default_generator},
        **dict.fromkeys(
            ["graph_pool_handle", "Stream", "stream", "current_stream"], mock.MagicMock()
        ),
    )


@pytest.mark.parametrize("device", ["cpu", *["cuda:0"] * torch.cuda.is_available()])
def test_replayed_steps_learn_in_bf16_although_autocast_caches_weights(device):
    device = torch.device(device)
    torch.manual_seed(0)
    first = Separate([nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))]).to(device)
    inputs = torch.randn(10, 16, 4).to(device)

    def trained(is_replayed):
        pack = deepcopy(first)

        def loss(batch):
            errors = pack(batch).float()[..., 0] - batch[:, 0]
            return Loss(errors.square().sum(1), batch.new_full((), len(batch)))

        step = ReplayedStep(pack, loss, device) if is_replayed else loss
        optimizer, losses = torch.optim.SGD(pack.parameters(), 0.1), []
        for batch in inputs:
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, cache_enabled=True):
                mean = step(batch).mean()
            step.set_gradients() if is_replayed else mean.backward()
            optimizer.step()
            losses.append(mean.item())
        return losses

    with graphs_on_a_cpu() if device.type == "cpu" else nullcontext():
        replayed = trained(is_replayed=True)
    assert replayed == pytest.approx(trained(is_replayed=False), rel=0.01)
    assert replayed[-1] < replayed[0] / 4


def nvidia_gpu(name, capability, architectures):
    return mock.patch.multiple(
        torch.cuda,
        is_available=lambda: True,
        device_count=lambda: 1,
        is_bf16_supported=lambda **_: False,
        get_device_name=lambda _: name,
        get_device_capability=lambda _: capability,
        get_arch_list=lambda: architectures,
    )


@pytest.fixture
def cuda_build(monkeypatch):
    monkeypatch.setattr("torch.version.cuda", "13.0")


@pytest.mark.parametrize(
    ("name", "capability", "architectures", "remedy"),
    [
        ("Tesla V100", (7, 0), CUDA_13, "whl/cu126"),
        ("GTX 1080", (6, 1), CUDA_13, "whl/cu126"),
        ("RTX 5090", (12, 0), CUDA_12_6, "whl/cu130"),
        ("Tesla K80", (3, 7), CUDA_13, "No build"),
        ("GTX 1080", (6, 1), CUDA_12_6, None),
        ("RTX 4090", (8, 9), CUDA_13, None),
        ("H100", (9, 0), ["sm_90a"], None),
        ("RTX 5090", (12, 0), [*CUDA_12_6, "compute_90"], None),
    ],
)
def test_a_gpu_is_refused_only_without_kernels(name, capability, architectures, remedy, cuda_build):
    refusal = pytest.raises(OvnniError, match=f"(?s){name}.*{remedy}") if remedy else nullcontext()
    with nvidia_gpu(name, capability, architectures), refusal:
        assert Hardware("cuda").device() == torch.device("cuda", 0)


@pytest.mark.xdist_group("trunk")
def test_the_commands_name_a_gpu_without_kernels_before_they_work(trunk_run, tmp_path, cuda_build):
    images = trunk_run.out.parent / "pets/test/red"
    with nvidia_gpu("Tesla P100", (6, 0), CUDA_13):
        training = train(tmp_path, *TINY, "trainer.accelerator=cuda", fails=True)
        predicting = command("predict", trunk_run.out, images, "--device", "cuda", "--out", "out")
    for outcome, setting in (training, "trainer.accelerator=cpu"), (predicting, "--device cpu"):
        assert outcome.status == 1
        for part in ("Tesla P100", "6.0", setting, 'pip install "torch<2.15"'):
            assert part in outcome.text
    assert not stored_members(training.store)


@pytest.mark.parametrize(
    ("system", "has_nccl", "backend", "interface"),
    [("linux", True, "cpu:gloo,cuda:nccl", "lo"), ("win32", False, "gloo", None)],
)
def test_ranks_ask_only_for_what_the_system_has(system, has_nccl, backend, interface):
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(world, "sys", platform=system, path=[]),
        mock.patch.object(world, "distributed") as distributed,
        mock.patch.object(world, "watching"),
        mock.patch("torch.cuda.is_available", return_value=True),
    ):
        os.environ.pop("GLOO_SOCKET_IFNAME", None)
        distributed.is_nccl_available.return_value = has_nccl
        distributed.FileStore().add.return_value = 0
        with world._own_launch(1, print):
            assert os.environ.get("GLOO_SOCKET_IFNAME") == interface
    assert distributed.init_process_group.call_args.args[0] == backend


def test_nothing_in_the_package_forks():
    """A child that is forked after torch has computed on several threads hangs."""
    forking = {"fork", "forkpty", "multiprocessing", "ProcessPoolExecutor"}
    for path in (ROOT / "src/ovnni").rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert not forking & set(re.findall(r"\w+", text)), path
        assert "num_workers=" not in text, path


def test_only_heic_files_need_pillow_heif(tmp_path, monkeypatch):
    pixels = fake_data.scene("a", [0, 1])[0]
    heic, png = (fake_data.save(pixels, tmp_path / name) for name in ("a.heic", "a.png"))
    register_heic()  # The tests' writer has put its own opener in place.
    read = reading.ImageReader()
    assert read(heic).shape == read(png).shape
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert np.array_equal(read(png).permute(1, 2, 0), pixels)
    with pytest.raises(OvnniError, match="pip install pillow-heif"):
        read(heic)
