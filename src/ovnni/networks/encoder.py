"""A trunk: a pretrained network from timm or smp, without its classifier."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.core.errors import check_choice, check_number
from ovnni.core.prediction import resize_maps
from ovnni.networks.libraries import smp_encoder, timm_classifier


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


class Encoder(nn.Module):
    """(B, C, H, W) -> pooled features (B, D), or if `dense` a map (B, D, h, w) that joins the given
    `layers` at the finest of their resolutions.

    `early_depths` are shares of the network's depth. The features of the layers there come last,
    as `early_width` more channels. They see texture rather than objects, and stay general when the
    later layers are adapted. With `mixed_precision`, it computes in bf16 where that is fast.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        outputs: int,
        model: str = "vit_small_patch14_dinov2.lvd142m",
        library: str = "timm",
        pretrained: bool = True,
        layers: Sequence[int] = (-1,),
        dense: bool = False,
        early_depths: Sequence[float] | None = None,
        mixed_precision: bool = False,
    ) -> None:
        super().__init__()
        check_choice("trunk library", library, ["timm", "smp"])
        self.library, self.layers, self.dense = library, list(layers), dense
        self.mixed_precision = mixed_precision
        self.model: Any
        if library == "timm":
            self.model = timm_classifier(input_shape, outputs, model, pretrained)
            widths = _stage_widths(self.model)
        else:
            self.model = smp_encoder(model, input_shape[0], pretrained)
            widths = list(self.model.out_channels)
        for depth in early_depths or ():
            check_number("A share in trunk.early_depths", depth, below=1)
        stages = {max(0, round(depth * len(widths)) - 1) for depth in early_depths or ()}
        self.early_layers = sorted(stage for stage in stages if stage < len(widths) - 1)
        self.early_width = sum(widths[layer] for layer in self.early_layers)
        self.depth = len(widths)

    def forward(self, images: Tensor) -> Tensor:
        with self._precision(images.device):
            late, early = self._maps(images) if self.dense else self._pooled(images)
        if self.dense:
            finest = max(maps.shape[2:] for maps in late)
            return torch.cat([resize_maps(maps.float(), finest) for maps in [*late, *early]], 1)
        if not early:
            return torch.cat(late, 1).float()
        # At one length, so that no part outweighs another, and with entries of about 1.
        parts = [F.normalize(part.float()) * sqrt(part.shape[1]) for part in [*late, *early]]
        return torch.cat(parts, 1)

    def _precision(self, device: torch.device) -> AbstractContextManager[Any]:
        is_allowed = self.mixed_precision and not self.training
        if is_allowed and not torch.compiler.is_exporting() and has_fast_bf16(device):
            return torch.autocast(device.type, torch.bfloat16)
        return nullcontext()

    def _maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        if self.library == "smp":
            stages = self.model(images)
            return [stages[n] for n in self.layers], [stages[n] for n in self.early_layers]
        late = sorted({layer % self.depth for layer in self.layers})
        wanted = sorted({*late, *self.early_layers})
        maps = self.model.forward_intermediates(
            images, indices=wanted, norm=True, intermediates_only=True
        )
        by_layer = dict(zip(wanted, maps, strict=True))
        return [by_layer[n] for n in late], [by_layer[n] for n in self.early_layers]

    def _pooled(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        if self.library == "smp":
            late, early = self._maps(images)
            finest = max(maps.shape[2:] for maps in late)
            late = [resize_maps(maps, finest).mean((2, 3)) for maps in late]
        elif not self.early_layers:
            return [self.model(images)], []
        else:
            last, early = self.model.forward_intermediates(images, indices=self.early_layers)
            late = [self.model.forward_head(last, pre_logits=True)]
            if getattr(self.model, "global_pool", None) == "token":
                late.append(last[:, self.model.num_prefix_tokens :].mean(1))
        return late, [maps.float().mean((2, 3)) for maps in early]

    def parameters_by_layer(self) -> list[list[nn.Parameter]]:
        """From the input to the output."""
        if self.library == "timm":
            from timm.models import group_parameters

            groups = group_parameters(self.model, self.model.group_matcher(), return_values=True)
            return [groups[layer] for layer in sorted(groups)]
        network = getattr(self.model, "model", self.model)  # smp wraps timm's networks.
        return [layer for child in network.children() if (layer := list(child.parameters()))]


def mixed_precision_encoders(module: nn.Module) -> list[Encoder]:
    return [part for part in module.modules() if isinstance(part, Encoder) and part.mixed_precision]


@contextmanager
def in_float32(module: nn.Module) -> Iterator[None]:
    """Within this, the module's encoders leave bf16 aside."""
    encoders = mixed_precision_encoders(module)
    for encoder in encoders:
        encoder.mixed_precision = False
    try:
        yield
    finally:
        for encoder in encoders:
            encoder.mixed_precision = True


def _stage_widths(model: Any) -> list[int]:
    """Of the maps that timm can take from a model. A few of its models offer none."""
    if not hasattr(model, "forward_intermediates"):
        return []
    return [stage["num_chs"] for stage in model.feature_info]
