"""The one place where a blueprint becomes a module."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ovnni.core.errors import OvnniError, check_choice, check_like_defaults
from ovnni.core.member import Architecture, Blueprint, with_activation_target
from ovnni.core.seeds import seeded
from ovnni.networks import libraries
from ovnni.networks.convnet import ConvNet, confidence_head
from ovnni.networks.encoder import Encoder
from ovnni.networks.enet import enet
from ovnni.networks.mlp import Mlp

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "mlp": Mlp,
    "convnet": ConvNet,
    "cifar_resnet": libraries.cifar_resnet,
    "timm": libraries.timm_classifier,
    "enet": enet,
    "smp": libraries.smp_segmenter,
    "encoder": Encoder,
    "confidence_head": confidence_head,
}
FROM_LIBRARIES = ("cifar_resnet", "timm", "smp", "encoder")
ALWAYS_SPELLED_OUT = {
    "mlp": ("hidden", "activation", "batch_norm", "dropout"),
    "convnet": ("maps", "hidden", "activation", "dropout", "margin"),
    "cifar_resnet": ("model", "dropout"),
    "timm": ("model", "pretrained", "dropout"),
    "enet": ("dropout",),
    "smp": ("model", "encoder", "pretrained", "dropout"),
    "encoder": ("model", "library", "pretrained", "layers", "dense"),
}
"""The options that keys of store format 1 name even at their default. Any other is named only if
it differs from its default, so that adding an option leaves keys as they are."""


def is_imported(architecture: Architecture) -> bool:
    return ":" in architecture.name


def with_defaults(architecture: Architecture) -> Architecture:
    """With the options in the one form that keys use, or the user's callable imported."""
    if is_imported(architecture):
        try:
            factory = architecture.factory or pkgutil.resolve_name(architecture.name)
        except (ImportError, AttributeError, ValueError) as error:
            raise OvnniError(f"Cannot import the network '{architecture.name}': {error}") from error
        return replace(architecture, factory=factory)
    check_choice("architecture", architecture.name, BUILT_IN)
    _, _, *parameters = inspect.signature(BUILT_IN[architecture.name]).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}
    for option in architecture.options:
        check_choice(f"option of the {architecture.name} architecture", option, defaults)
    check_like_defaults("architecture", architecture.options, defaults)
    options = {
        name: value
        for name, value in (defaults | with_activation_target(architecture.options)).items()
        if name in ALWAYS_SPELLED_OUT.get(architecture.name, ()) or value != defaults[name]
    }
    return replace(architecture, options=options)


def build(blueprint: Blueprint, *, pretrained: bool = False) -> nn.Module:
    """Pretrained weights are fetched only if both the caller and the blueprint ask for them."""
    architecture = with_defaults(blueprint.architecture)
    options = dict(architecture.options)
    if architecture.factory:
        return architecture.factory(blueprint.outputs, **options)
    if "pretrained" in options:
        options["pretrained"] = options["pretrained"] and pretrained
    body = BUILT_IN[architecture.name](blueprint.input_shape, blueprint.outputs, **options)
    return body.to(memory_format=torch.channels_last)


class _WithoutInitialisation(TorchFunctionMode):
    """Leaves new parameters as they are allocated. Drawing them is most of the time that a large
    network takes to build, and on the meta device it makes torch import its compiler."""

    SKIPPED = ("kaiming_uniform_", "uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in self.SKIPPED:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        return function(*args, **(kwargs or {}))


def skeleton(blueprint: Blueprint) -> nn.Module:
    """The network on the meta device, where it has shapes and takes no memory."""
    with torch.device("meta"), _WithoutInitialisation():
        return build(blueprint)


def build_trained(blueprint: Blueprint, weights: Mapping[str, Tensor]) -> nn.Module:
    """Building draws random numbers, which are not the caller's to lose."""
    is_from_library = blueprint.architecture.name in FROM_LIBRARIES
    with seeded(), _WithoutInitialisation() if is_from_library else nullcontext():
        body = build(blueprint)
    body.load_state_dict(weights)
    return ready_to_score(body, blueprint)


def ready_to_score(body: nn.Module, blueprint: Blueprint) -> nn.Module:
    """In evaluation mode. A user's convolutions become channels-last, as ours are, which is faster,
    unless the network cannot take that: `view` refuses such tensors."""
    body = body.eval()
    if not blueprint.architecture.factory or all(weight.ndim != 4 for weight in body.parameters()):
        return body
    like = next(body.parameters())
    try:
        with torch.no_grad(), seeded():
            body.to(memory_format=torch.channels_last)(like.new_zeros(2, *blueprint.input_shape))
    except RuntimeError:
        body.to(memory_format=torch.contiguous_format)
    return body


def pretrained_scale(architecture: Architecture) -> tuple[tuple[float, ...], ...] | None:
    """The pixel mean and deviation that a pretrained model expects."""
    match _pretrained_model(architecture):
        case "timm", model:
            settings = libraries.timm_settings(model)
            return tuple(settings.mean), tuple(settings.std)
        case "smp", model:
            return libraries.smp_scale(model)
    return None


def pretrained_interpolation(architecture: Architecture) -> str:
    """How its training images were resized."""
    library, model = _pretrained_model(architecture)
    is_bicubic = library == "timm" and libraries.timm_settings(model).interpolation == "bicubic"
    return "bicubic" if is_bicubic else "bilinear"


def _pretrained_model(architecture: Architecture) -> tuple[str | None, str]:
    """The library that has its weights, if any, and its name there."""
    options = with_defaults(architecture).options
    if is_imported(architecture) or not options.get("pretrained"):
        return None, ""
    model = options.get("encoder", options["model"])
    from_smp = architecture.name == "smp" or options.get("library") == "smp"
    return "smp" if from_smp and not model.startswith("tu-") else "timm", model.removeprefix("tu-")
