"""Segmenters need sides that are multiples of their stride."""

from torch import Tensor, nn

from ovnni.core.prediction import resize_maps


class AnySize(nn.Module):
    """Resizes in and out. Unlike padding, that keeps inner features aligned with the image."""

    def __init__(self, segmenter: nn.Module, stride: int) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.stride = stride

    def forward(self, inputs: Tensor) -> Tensor:
        size = inputs.shape[2:]
        rounded_up = [side + -side % self.stride for side in size]
        return resize_maps(self.segmenter(resize_maps(inputs, rounded_up)), size)
