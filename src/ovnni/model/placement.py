"""Which device a saved model runs on."""

import os
from shutil import which

from ovnni.core.errors import OvnniError
from ovnni.core.process import importing
from ovnni.model.model import Model

GPU_IMAGES = 500
"""Graphs on a CPU are done with fewer before torch has started a GPU."""


def is_fastest_on_graphs(model: Model, device: str | None, images: int) -> bool:
    may_have_gpu = which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    is_for_cpu = device == "cpu" if device else not (may_have_gpu and images > GPU_IMAGES)
    return is_for_cpu and model.runs_on_graphs


def on_device(model: Model, device: str | None) -> Model:
    """By default, on the best that is present."""
    with importing():
        import torch

        from ovnni.devices.kernels import check_kernels

        module = model.module
    try:
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        chosen = torch.device(device or best)
        check_kernels(chosen, "--device cpu")
        module.to(torch.empty(0, device=chosen).device)
    except (RuntimeError, AssertionError) as error:
        raise OvnniError(f"The device '{device}' is not available here.") from error
    return model
