"""Tensors on their way to a device."""

import torch
from torch import Tensor


def to_device_async(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, without waiting for the work that is queued on a GPU."""
    if device.type != "cuda" or tensor.is_cuda:
        return tensor.to(device)
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
    return pinned.to(device, non_blocking=True)


def is_cuda(device: torch.device) -> bool:
    return device.type == "cuda" and torch.accelerator.is_available()


def free_gpu_bytes(device: torch.device) -> int:
    """0 for any other device."""
    return torch.cuda.mem_get_info(device)[0] if is_cuda(device) else 0
