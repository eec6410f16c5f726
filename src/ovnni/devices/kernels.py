"""Whether the installed torch has kernels for an NVIDIA GPU, and which build would."""

from collections.abc import Sequence

import torch

from ovnni.core.errors import OvnniError

WHEEL_INDEX = "https://download.pytorch.org/whl"
OLDEST_CAPABILITY = 50
"""Maxwell. No build of torch that ovnni runs on has kernels for an older GPU."""
OLDEST_IN_CUDA_13 = 75
"""Turing. CUDA 13 dropped Maxwell, Pascal (P100, GTX 10xx) and Volta (V100)."""
LEGACY_BUILD = f'"torch<2.15" torchvision --index-url {WHEEL_INDEX}/cu126'
"""torch 2.14 is the last release that is built for CUDA 12.6."""
CURRENT_BUILD = f"torch torchvision --index-url {WHEEL_INDEX}/cu130"


def check_kernels(device: torch.device, cpu_setting: str) -> None:
    """Otherwise the first kernel would fail with "no kernel image is available". `cpu_setting` is
    what the user would pass to run on the CPU."""
    if device.type != "cuda" or not torch.version.cuda or not torch.cuda.is_available():
        return  # AMD's GPUs are called cuda too, but their builds name kernels in another way.
    major, minor = torch.cuda.get_device_capability(device)
    capability, architectures = 10 * major + minor, torch.cuda.get_arch_list()
    if not architectures or has_kernels(capability, architectures):
        return
    if capability < OLDEST_CAPABILITY:
        remedy = f"No build of torch that ovnni supports has any. Use the CPU, with {cpu_setting}."
    else:
        build = LEGACY_BUILD if capability < OLDEST_IN_CUDA_13 else CURRENT_BUILD
        remedy = (
            f"Use the CPU with {cpu_setting}, or install a build that has them:\n"
            f"  pip uninstall -y torch torchvision\n  pip install {build}"
        )
    raise OvnniError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, "
        f"whose compute capability is {major}.{minor}. {remedy}"
    )


def has_kernels(capability: int, architectures: Sequence[str]) -> bool:
    """Machine code, such as sm_80, runs on later GPUs of the same major version. PTX, such as
    compute_80, is compiled by the driver for any later GPU."""
    for architecture in architectures:
        kind, number, *_ = architecture.split("_")
        built_for = int(number.rstrip("af"))
        is_same_family = built_for // 10 == capability // 10
        if built_for <= capability and (is_same_family or kind == "compute"):
            return True
    return False
