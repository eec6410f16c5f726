"""Several members as one batched network."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovnni.networks.last_layer import logits_of
from ovnni.networks.mlp import Mlp


class Pack(nn.Module):
    """Inputs (B, ...) -> every member's outputs (M, B, K, ...)."""

    def __init__(self) -> None:
        super().__init__()
        self.generators: list[torch.Generator] = []
        """The members' own, unless dropout draws from torch's."""

    def member_states(self) -> list[dict[str, Tensor]]:
        raise NotImplementedError

    def reseed(self, seeds: Sequence[int]) -> None:
        """Start each member's dropout from its own seed."""
        if self.generators:
            for generator, seed in zip(self.generators, seeds, strict=True):
                generator.manual_seed(seed)
        else:
            torch.manual_seed(seeds[0])


class Separate(Pack):
    """Any networks, run one after another."""

    def __init__(self, bodies: Sequence[nn.Module]) -> None:
        super().__init__()
        self.bodies = list(bodies)
        for index, body in enumerate(bodies):  # The names are those of stored resume files.
            self.add_module(f"body{index or ''}", body)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = [logits_of(body(inputs)) for body in self.bodies]
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)

    def member_states(self) -> list[dict[str, Tensor]]:
        return [body.state_dict() for body in self.bodies]


# Packed activations are (M, features, B). In that order, members' rows are contiguous, so the first
# layer is one wide product and BatchNorm is one call, with no copy in between.


def _wide_product(weight: Tensor, inputs: Tensor) -> Tensor:
    """(M, H, D) and (D, B) -> the rows of (M H, B), in order."""
    if inputs.device.type != "cpu":
        return weight.flatten(0, 1) @ inputs
    # As a 1x1 convolution it goes to oneDNN, which on AMD is twice as fast as MKL. The weights
    # play the image, in channels-last order, so that only the small side gets rearranged.
    members, width, _ = weight.shape
    image = weight.view(width, members, 1, -1).permute(0, 3, 1, 2)
    return F.conv2d(image, inputs.T[..., None, None]).permute(0, 2, 3, 1)


class PackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.data for layer in layers]))
        self.bias = None
        if layers[0].bias is not None:
            self.bias = nn.Parameter(torch.stack([layer.bias.data for layer in layers]))

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            outputs = _wide_product(self.weight, inputs).reshape(*self.weight.shape[:2], -1)
        else:
            outputs = torch.bmm(self.weight, inputs)
        return outputs if self.bias is None else outputs + self.bias[..., None]


class PackedBatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, layers: Sequence[nn.BatchNorm1d]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.data for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias.data for layer in layers]))
        for name, _ in layers[0].named_buffers():
            self.register_buffer(name, torch.stack([layer.get_buffer(name) for layer in layers]))

    def forward(self, inputs: Tensor) -> Tensor:
        self.num_batches_tracked += self.training
        flat = [t.view(-1) for t in (self.running_mean, self.running_var, self.weight, self.bias)]
        outputs = F.batch_norm(inputs.flatten(0, 1)[None], *flat, training=self.training)  # type: ignore[misc, arg-type]
        return outputs.view(inputs.shape)


class PackedDropout(nn.Module):
    def __init__(self, rate: float, generators: list[torch.Generator]) -> None:
        super().__init__()
        self.rate = rate
        self.generators = generators

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        noise = torch.empty(inputs.shape, device=inputs.device)
        if self.generators:
            for members_noise, generator in zip(noise, self.generators, strict=True):
                members_noise.uniform_(generator=generator)
        else:
            noise.uniform_()
        return inputs * noise.ge_(self.rate) / (1 - self.rate)


class PackedMlp(Pack):
    def __init__(self, members: Sequence[Mlp]) -> None:
        super().__init__()
        self.size, self.first_features = len(members), members[0].first_features
        self.layers = nn.Sequential()
        for layers in zip(*(member.layers for member in members), strict=True):
            match layers[0]:
                case nn.Linear():
                    self.layers.append(PackedLinear(cast(Sequence[nn.Linear], layers)))
                case nn.BatchNorm1d():
                    self.layers.append(PackedBatchNorm(cast(Sequence[nn.BatchNorm1d], layers)))
                case nn.Dropout(p=rate):
                    self.layers.append(PackedDropout(rate, self.generators))
                case activation:
                    self.layers.append(activation)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs.flatten(1)[:, : self.first_features].T).mT

    def member_states(self) -> list[dict[str, Tensor]]:
        stacked = self.state_dict()
        return [{name: stacked[name][index] for name in stacked} for index in range(self.size)]

    def reseed(self, seeds: Sequence[int]) -> None:
        if not self.generators:  # A recorded step goes on drawing from these very ones.
            device = next(self.parameters()).device
            self.generators += [torch.Generator(device) for _ in seeds]
        super().reseed(seeds)
