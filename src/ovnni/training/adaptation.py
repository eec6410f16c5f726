"""Adapts a pretrained trunk's later layers to the known classes."""

from itertools import chain
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from ovnni.core.member import Adaptation, Recipe
from ovnni.core.preprocessing import Preprocessing
from ovnni.networks.encoder import Encoder
from ovnni.training import objectives
from ovnni.training.objectives import Loss
from ovnni.training.pack_module import PackModule

LABEL_SMOOTHING = 0.1
HEAD_RATES = {"classifier": 2e-3, "decoder": 1e-3}
HEAD_SCALE = 8
MAX_GRADIENT_NORM = 1.0


class _WithHeads(nn.Module):
    """(B, C, H, W) -> (B, K + D): logits, and a guess at the pretrained trunk's features."""

    def __init__(self, encoder: Encoder, classes: int, pretrained_mean: Tensor) -> None:
        super().__init__()
        self.encoder, self.width = encoder, len(pretrained_mean)
        self.classifier = nn.Linear(self.width, classes)
        self.decoder = nn.Linear(self.width, self.width)
        nn.init.zeros_(self.classifier.weight)  # A random one would first pull the features apart.
        nn.init.zeros_(self.classifier.bias)
        nn.init.eye_(self.decoder.weight)
        self.decoder.bias.data.copy_(-pretrained_mean)

    def forward(self, inputs: Tensor) -> Tensor:
        features = _scaled(self.encoder(inputs)[:, : self.width])
        with torch.autocast(inputs.device.type, enabled=False):
            return torch.cat([self.classifier(HEAD_SCALE * features), self.decoder(features)], 1)


def _scaled(features: Tensor) -> Tensor:
    return sqrt(2) * F.normalize(features)


class TrunkAdapter(PackModule):
    """Trains the trunk under two linear heads, which are then dropped. One tells the classes apart.
    The other must still recover each image's `pretrained_features`, so that the trunk keeps what
    sets apart things of no known class.

    The learning rate falls by `layer_decay` from each layer to the one before, and the first layers
    stay as they are. A batch is (images, their indices into `labels`).
    """

    labels: Tensor
    targets: Tensor
    class_weights: Tensor

    def __init__(
        self,
        encoder: Encoder,
        pretrained_features: Tensor,
        labels: Tensor,
        class_shares: Tensor,
        adaptation: Adaptation,
        recipe: Recipe,
        preprocessing: Preprocessing,
    ) -> None:
        late = _scaled(pretrained_features[:, : pretrained_features.shape[1] - encoder.early_width])
        network = _WithHeads(encoder, len(class_shares), late.mean(0))
        super().__init__([network], recipe, preprocessing)
        self.adaptation = adaptation
        self.register_buffer("labels", labels, persistent=False)
        self.register_buffer("targets", late - late.mean(0), persistent=False)
        self.register_buffer("class_weights", class_shares.rsqrt(), persistent=False)
        self.variance = max(float(self.targets.square().sum(1).mean()), 1e-6)

        layers = encoder.parameters_by_layer()
        self.adapted_layers = layers[max(1, len(layers) - adaptation.layers) :] or layers
        encoder.requires_grad_(False)
        for parameter in chain(*self.adapted_layers):
            parameter.requires_grad_(True)
        for module in encoder.modules():
            if isinstance(module, _BatchNorm):
                module.eval()  # Small batches would spoil the pretrained statistics.

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.device.type == "cpu" and not torch.cpu.get_capabilities().get("amx_bf16"):
            for module in self.pack.modules():
                if hasattr(module, "fused_attn"):  # timm's. Fused, a step takes a third longer.
                    module.fused_attn = False  # type: ignore[assignment]

    def parameter_groups(self) -> Any:
        rate, decay = self.recipe.learning_rate, self.adaptation.layer_decay
        groups = [
            {"params": layer, "lr": rate * decay**depth}
            for depth, layer in enumerate(reversed(self.adapted_layers))
        ]
        for name, rate in HEAD_RATES.items():
            groups.append(
                {"params": [*self.networks[0].get_submodule(name).parameters()], "lr": rate}
            )
        return groups

    def loss(self, inputs: Tensor, indices: Tensor) -> Loss:
        logits, guesses = self.all_outputs(inputs).tensor_split([len(self.class_weights)], 2)
        total, weight = objectives.cross_entropy(
            logits, self.labels[indices], self.class_weights, LABEL_SMOOTHING
        )
        forgotten = (guesses[0] - self.targets[indices]).square().sum(1).mean() / self.variance
        return Loss(total + self.adaptation.retention * forgotten * weight, weight)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Left to itself, torch would not batch the norms on a CPU. On Apple's device it cannot.
        foreach = self.device.type != "mps"
        nn.utils.clip_grad_norm_(self.pack.parameters(), MAX_GRADIENT_NORM, foreach=foreach)

    def member_states(self) -> list[dict[str, Tensor]]:
        return [self.networks[0].get_submodule("encoder").state_dict()]
