"""Networks from timm and segmentation-models-pytorch (smp). Both are slow to import."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.core.errors import OvnniError, check_choice
from ovnni.networks.any_size import AnySize


def timm_settings(model: str) -> Any:
    """timm's record of a model. Only registered names pass: a saved model supplies this name, and
    timm would take `hf-hub:` or `local-dir:` as a place to read from."""
    import timm

    if ":" in model or not timm.is_model(model):
        raise OvnniError(f"Unknown timm model '{model}'. `timm.list_models()` gives the names.")
    try:
        return timm.models.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise OvnniError(str(error)) from error


def timm_classifier(
    input_shape: tuple[int, ...],
    outputs: int,
    model: str = "resnet18.a1_in1k",
    pretrained: bool = False,
    dropout: float = 0,
) -> Any:
    import timm

    channels, *size = input_shape
    sizing: dict[str, Any] = {"img_size": size} if timm_settings(model).fixed_input_size else {}
    return timm.create_model(
        model, pretrained, num_classes=outputs, in_chans=channels, drop_rate=dropout, **sizing
    )


def cifar_resnet(
    input_shape: tuple[int, ...], outputs: int, model: str = "resnet50", dropout: float = 0
) -> nn.Module:
    """A ResNet for 32x32 images: a 3x3 stem of stride 1, and no max-pool."""
    resnet = timm_classifier(input_shape, outputs, model, dropout=dropout)
    if not hasattr(resnet, "maxpool"):
        raise OvnniError(f"{model} is not one of timm's ResNets. Use architecture=timm for it.")
    resnet.conv1 = nn.Conv2d(input_shape[0], resnet.bn1.num_features, 3, padding=1, bias=False)
    resnet.maxpool = nn.Identity()
    return resnet


def _smp_weights(encoder: str, pretrained: bool) -> Any:
    from segmentation_models_pytorch.encoders import get_encoder_names

    if encoder.startswith("tu-"):
        timm_settings(encoder.removeprefix("tu-"))
        return pretrained or None  # False would still load pretrained weights.
    check_choice("smp encoder", encoder, get_encoder_names())
    return "imagenet" if pretrained else None


def smp_scale(encoder: str) -> tuple[tuple[float, ...], ...]:
    """The pixel mean and deviation of one of smp's own pretrained encoders."""
    from segmentation_models_pytorch.encoders import get_preprocessing_params

    try:
        settings = get_preprocessing_params(encoder, _smp_weights(encoder, True))
    except (OSError, ValueError) as error:
        raise OvnniError(f"Could not fetch the pretrained weights of {encoder}: {error}") from error
    return tuple(settings["mean"]), tuple(settings["std"])


def pooled_by_products(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """`F.adaptive_avg_pool2d(maps, size)`, as two matrix products."""
    down, across = (
        F.adaptive_avg_pool1d(torch.eye(old), new).to(maps)
        for old, new in zip(maps.shape[2:], size, strict=True)
    )
    return down.T @ maps @ across


class PortablePooling(nn.Module):
    """Adaptive average pooling that also runs on Apple's GPUs, which lack it for uneven cells."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, maps: Tensor) -> Tensor:
        pool = pooled_by_products if maps.is_mps else F.adaptive_avg_pool2d
        return pool(maps, self.size)


def smp_segmenter(
    input_shape: tuple[int, ...],
    outputs: int,
    model: str = "pspnet",
    encoder: str = "tu-resnet50.a1_in1k",
    pretrained: bool = False,
    dropout: float = 0,
) -> nn.Module:
    import segmentation_models_pytorch as smp

    check_choice("smp architecture", model.lower(), smp.MODEL_ARCHITECTURES_MAPPING)
    is_pspnet = model.lower() == "pspnet"
    # smp's PSPNet otherwise stops at the second stage, and most of the encoder never trains.
    options: dict[str, Any] = (
        {"encoder_depth": 5, "output_stride": 8, "psp_dropout": 0} if is_pspnet else {}
    )
    weights = _smp_weights(encoder, pretrained)
    segmenter: Any = smp.create_model(model, encoder, weights, input_shape[0], outputs, **options)
    if is_pspnet:
        for block in segmenter.decoder.psp.blocks:
            block.pool[0] = PortablePooling(block.pool[0].output_size)
    if dropout:
        segmenter.segmentation_head.insert(0, nn.Dropout2d(dropout))
    return AnySize(segmenter, stride=8 if is_pspnet else 32)


def smp_encoder(name: str, channels: int, pretrained: bool) -> nn.Module:
    from segmentation_models_pytorch.encoders import get_encoder

    return get_encoder(name, channels, weights=_smp_weights(name, pretrained))
