"""A stand-in for Apple's GPU: tensors that say `mps`, compute on the CPU, and refuse what MPS does.

That is float64, the foreach norm, operators for which torch lists no MPS kernel, pooling into
uneven windows, a CPU's generator, NumPy, and operands on different devices. It shows nothing about
Metal's own arithmetic, memory or speed, and covers only the calling thread.
"""

from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from unittest import mock

import torch
import yaml
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

MPS, CPU = torch.device("mps", 0), torch.device("cpu")
PROPERTIES = {Tensor.device.__get__: MPS, Tensor.is_mps.__get__: True, Tensor.is_cpu.__get__: False}
MAY_MIX_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
CHOSEN_FOR_A_CPU = "_scaled_dot_product_flash_attention_for_cpu"


@contextmanager
def apple_device():
    """Yields the names of the operators that have run on it."""
    kernels = Kernels()
    with (
        mock.patch("torch.backends.mps.is_available", return_value=True),
        mock.patch("torch.accelerator.current_accelerator", return_value=MPS),
        mock.patch("lightning.fabric.accelerators.MPSAccelerator.is_available", return_value=True),
        mock.patch("torch.Generator", Generator),
        kernels,
        Placement(kernels),
    ):
        yield kernels.used


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    is_nested = isinstance(value, list | tuple)
    return [tensor for part in value for tensor in tensors_in(part)] if is_nested else []


def is_on_device(tensor):
    """The mark is on the storage, so that views and `.data` share it."""
    return hasattr(tensor.untyped_storage(), "is_on_mps")


def mark(tensor):
    if tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError("MPS has no float64.")
    tensor.untyped_storage().is_on_mps = True


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_mps = torch.device(device).type == "mps"
        return generator


def check_generator(generator, is_for_device):
    if generator and getattr(generator, "is_on_mps", False) != is_for_device:
        raise RuntimeError("The generator is on another device than the tensor.")


@cache
def operators_without_kernels():
    """From the table that torch's dispatcher is generated from."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = {
        entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)
    }
    missing = set()
    for name, entry in entries.items():
        dispatch = entries[entry.get("structured_delegate", name)].get("dispatch", {})
        backends = set(", ".join(dispatch).split(", "))
        is_composite = any(backend.startswith("Composite") for backend in backends)
        if "CPU" in backends and "MPS" not in backends and not is_composite:
            missing.add(name)
    # torch.nn.utils refuses this one on MPS, but it asks C++ for the device, which says cpu here.
    return {name for name in missing if CHOSEN_FOR_A_CPU not in name} | {"_foreach_norm.Scalar"}


class Kernels(TorchDispatchMode):
    """Sees every operator, those of a backward pass included."""

    def __init__(self):
        super().__init__()
        self.used, self.is_moving, self.is_in_device_call = set(), False, False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            inputs = tensors_in([args, list((kwargs or {}).values())])
            if not self.is_moving and (self.is_in_device_call or any(map(is_on_device, inputs))):
                self._check(operator.name().removeprefix("aten::"), args)
                old = {id(tensor.untyped_storage()) for tensor in inputs}
                for tensor in tensors_in(result):
                    if id(tensor.untyped_storage()) not in old:
                        mark(tensor)
        return result

    def _check(self, name, args):
        self.used.add(name)
        if name in operators_without_kernels():
            raise NotImplementedError(f"MPS has no {name}.")
        if name == "_adaptive_avg_pool2d":
            sides = zip(args[0].shape[-2:], args[1], strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                raise RuntimeError("MPS pools only into even windows.")


class Placement(TorchFunctionMode):
    """Sees what Python asks for, so it can turn `mps` into the CPU before torch would refuse it."""

    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            is_ours = function in PROPERTIES and is_on_device(args[0])
            return PROPERTIES[function] if is_ours else function(*args)
        if name == "to":
            return self._to(*args, **kwargs)
        if name == "cpu":
            return self._placed(args[0], is_for_device=False)
        if kwargs.get("device") is not None and name != "_parse_to":
            is_for_device = torch.device(kwargs["device"]).type == "mps"
            with mock.patch.object(self.kernels, "is_moving", True):
                made = function(*args, **kwargs | {"device": CPU} if is_for_device else kwargs)
            check_generator(kwargs.get("generator"), is_for_device)
            return self._placed(made, is_for_device)

        operands = tensors_in([args, list(kwargs.values())])
        check_generator(kwargs.get("generator"), any(map(is_on_device, operands)))
        if not any(map(is_on_device, operands)):
            return function(*args, **kwargs)
        self._check(name, args, kwargs, operands)
        self.kernels.is_in_device_call = name != "__deepcopy__"
        try:
            result = function(*args, **kwargs)
        finally:
            self.kernels.is_in_device_call = False
        if name == "__deepcopy__":
            mark(result)
        return result

    def _check(self, name, args, kwargs, operands):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("An MPS tensor cannot be converted to NumPy.")
        if name in ("__getitem__", "__setitem__"):  # Indices may come from the CPU.
            is_mixed = not is_on_device(args[0]) and any(map(is_on_device, tensors_in(args[1])))
        else:
            is_mixed = any(tensor.ndim and not is_on_device(tensor) for tensor in operands)
        if is_mixed and name not in MAY_MIX_DEVICES:
            raise RuntimeError(f"{name} got tensors on both mps and cpu.")

    def _to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_device(args[0]):
            device = MPS
        is_for_device = device.type == "mps" if device else is_on_device(tensor)
        with mock.patch.object(self.kernels, "is_moving", True):
            made = tensor.to(dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)
        return self._placed(made, is_for_device)

    def _placed(self, tensor, is_for_device):
        if is_on_device(tensor) != is_for_device:
            with mock.patch.object(self.kernels, "is_moving", True):
                tensor = tensor.clone()
            if is_for_device:
                mark(tensor)
        return tensor
