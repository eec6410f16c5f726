"""The LightningModules. Each trains a pack: one network, or several that run as one."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ovnni.member import Member
from ovnni.networks.network import logits_and_features
from ovnni.networks.packing import Pack
from ovnni.prediction import resize_maps
from ovnni.seeds import derive_seed
from ovnni.training import objectives
from ovnni.training.batches import Batches
from ovnni.training.objectives import Loss
from ovnni.training.optimisers import make_optimizer, rate_factor


class MemberModule(LightningModule):
    shares: Tensor
    """(K,): each class's share of the known training images or pixels."""

    def __init__(
        self, members: Sequence[Member], pack: Pack, batches: Batches, shares: Tensor
    ) -> None:
        super().__init__()
        self.members, self.pack, self.batches = members, pack, batches
        self.recipe = members[0].recipe
        self.register_buffer("shares", shares, persistent=False)
        self.anchors = [p.detach().clone() for p in pack.parameters() if self.recipe.decay_to_init]
        self.run: Any = pack.__call__
        self.sums: dict[str, Tensor] = {}

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self.pack.parameters(), self.recipe)
        done, total = (len(self.batches) * n for n in (self.batches.epoch, self.members[0].epochs))
        schedule = LambdaLR(
            optimizer, lambda n: rate_factor(self.recipe.schedule, (done + n) / total)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_fit_start(self) -> None:
        self.anchors = [anchor.to(self.device) for anchor in self.anchors]
        if self.batches.shards > 1:
            # Some of smp's decoders have layers that they never call, and so may a user's network.
            architecture = self.members[0].blueprint.architecture
            may_skip = architecture.name == "smp" or bool(architecture.factory)
            self.run = DistributedDataParallel(self.pack, find_unused_parameters=may_skip).__call__

    def on_train_epoch_start(self) -> None:
        where = self.batches.epoch, self.batches.shard
        self.pack.reseed([derive_seed("dropout", *each.stream, *where) for each in self.members])
        self.sums = {}

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        inputs, labels = (each.to(device, non_blocking=device.type == "cuda") for each in batch)
        labels = labels if labels.is_floating_point() else labels.long()
        return self.batches.source.prepare(inputs).to(self.dtype), labels

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        total, weight = self._recorded("train_loss", self.loss(*batch))
        if self.batches.shards > 1:  # Shards differ in their number of known pixels.
            distributed.all_reduce(weight)
            weight = weight / self.batches.shards
        return total.sum() / weight.clamp(min=1e-12)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self._recorded("validation_loss", self.loss(*batch))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter, anchor in zip(self.pack.parameters(), self.anchors, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.data - anchor, alpha=self.recipe.decay_to_init)

    def epoch_losses(self) -> dict[str, list[float]]:
        """Each member's mean losses. Summing on the device costs less than `self.log`."""
        if self.batches.shards > 1:
            distributed.all_reduce(self.sums["train_loss"])
        return {name: (s[:-1] / s[-1].clamp(min=1e-12)).tolist() for name, s in self.sums.items()}

    def forward(self, inputs: Tensor) -> Tensor:
        logits = self.run(inputs) if self.training else self.pack(inputs)
        return logits.to(self.dtype)

    def _recorded(self, name: str, loss: Loss) -> Loss:
        self.sums[name] = self.sums.get(name, 0) + torch.cat(
            [loss.total.detach(), loss.weight[None]]
        )
        return loss


class AllVsAllClassifier(MemberModule):
    """An ordinary softmax classifier."""

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        weigh = objectives.enet_class_weights if self.recipe.class_weights else torch.ones_like
        weights = weigh(self.shares)
        if self.recipe.adversarial and self.training:
            inputs = torch.cat([inputs, self._adversarial(inputs, labels, weights)])
            labels = torch.cat([labels, labels])
        return objectives.cross_entropy(self(inputs), labels, weights)

    def _adversarial(self, inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The fast gradient sign method (Goodfellow et al. 2015)."""
        inputs = inputs.detach().requires_grad_()
        total, _ = objectives.cross_entropy(self.pack(inputs), labels, weights)
        (gradient,) = torch.autograd.grad(total.sum(), inputs)
        prepare, step = self.batches.source.prepare, self.recipe.adversarial * gradient.sign()
        return inputs.detach() + prepare(step) - prepare(torch.zeros_like(step))


class EnsembleClassifier(AllVsAllClassifier):
    """Several ReLU or sine classifiers, trained side by side on the sum of their losses."""


class OneVsAllClassifier(MemberModule):
    """Binary classifiers, each of one class against the other known ones."""

    classes: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        classes = torch.tensor([member.objective.classes for member in self.members])
        self.register_buffer("classes", classes, persistent=False)

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        ablation = self.members[0].objective.unlabelled_negative
        return objectives.weighted_bce(self(inputs), labels, self.classes, self.shares, ablation)


class ConfidenceRegressor(MemberModule):
    """ConfidNet's head, on a classifier that stays frozen and in evaluation mode."""

    def __init__(self, *arguments: Any, classifier: nn.Module) -> None:
        super().__init__(*arguments)
        self.frozen = [classifier]  # In a list, where train() does not reach it.

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        with torch.no_grad():
            logits, features = logits_and_features(self.frozen[0].to(self.dtype), inputs)
        outputs = resize_maps(self(features)[0], labels.shape[1:])[None]
        return objectives.true_class_probability_error(outputs, labels, logits)


class Regressor(MemberModule):
    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        return objectives.squared_error(self(inputs), labels)
