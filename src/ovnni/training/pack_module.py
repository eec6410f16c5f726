"""What all the LightningModules share: their steps, their optimiser and their logged losses."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from lightning import LightningModule
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ovnni.core.member import Recipe
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.transfer import to_device_async
from ovnni.networks.mlp import Mlp
from ovnni.networks.packing import Pack, PackedMlp, Separate, can_be_packed
from ovnni.networks.side_by_side import SideBySide
from ovnni.training.objectives import Loss
from ovnni.training.optimisers import make_optimizer, rate_factor
from ovnni.training.replay import ReplayedStep


class PackModule(LightningModule):
    """Trains networks side by side on the sum of their losses, which couples nothing. Fully
    connected ones of one shape run as one, and get their weights back when fitting ends.

    `recipe` gives the optimiser and its schedule; the number of epochs and the precision are the
    Trainer's. With `preprocessing`, inputs are images that have yet to be normalised. Each epoch
    logs `train_loss` and `validation_loss`, averaged over the networks.
    """

    def __init__(
        self, networks: Sequence[nn.Module], recipe: Recipe, preprocessing: Preprocessing | None
    ) -> None:
        super().__init__()
        self.networks = list(networks)  # In a plain list, since the pack holds their weights.
        self.recipe, self.preprocessing = recipe, preprocessing
        self.pack: Pack
        if recipe.allows_packing and can_be_packed(networks):
            self.pack = PackedMlp(cast(Sequence[Mlp], networks))
        else:
            self.pack = Separate(networks)
        self.train()  # Lightning keeps the mode that it is given.
        self.initial_weights = []
        if recipe.decay_to_init:
            self.initial_weights = [each.detach().clone() for each in self.pack.parameters()]
        self.steps_done = 0
        """Where the schedule starts, for a training that is resumed without Lightning's help."""
        self.shards = 1
        self.run_in_training: Any = self.pack.__call__
        self.replayed: ReplayedStep | None = None
        self.loss_sums: dict[str, Tensor] = {}

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        raise NotImplementedError

    def all_outputs(self, inputs: Tensor) -> Tensor:
        """(M, B, K, ...) for M networks."""
        outputs = self.run_in_training(inputs) if self.training else self.pack(inputs)
        return outputs.to(self.dtype)

    def parameter_groups(self) -> Any:
        return [parameter for parameter in self.pack.parameters() if parameter.requires_grad]

    def member_states(self) -> list[dict[str, Tensor]]:
        """What is kept of each network."""
        return self.pack.member_states()

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self.parameter_groups(), self.recipe)
        done, total = self.steps_done, max(1, self.trainer.estimated_stepping_batches)
        schedule = LambdaLR(
            optimizer, lambda step: rate_factor(self.recipe.schedule, (done + step) / total)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def share_batches(self, shards: int, may_skip_parameters: bool) -> None:
        """For ranks that each run a single-device Trainer on their part of every batch. Call it
        once the module is on its device."""
        self.shards = shards
        self.run_in_training = DistributedDataParallel(
            self.pack, find_unused_parameters=may_skip_parameters
        ).__call__

    def replay_steps(self, device: torch.device) -> None:
        """For a Trainer on one CUDA device that does not accumulate gradients."""
        if isinstance(self.pack, Separate) and len(self.networks) > 1:
            self.pack = SideBySide(self.networks, device)
            self.run_in_training = self.pack.__call__
        self.replayed = ReplayedStep(self.pack, self.loss, device)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        inputs, labels = (to_device_async(each, device) for each in batch)
        if self.preprocessing:
            inputs = self.preprocessing.normalise(inputs)
        return inputs.to(self.dtype), labels if labels.is_floating_point() else labels.long()

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        total, weight = self._recorded("train_loss", (self.replayed or self.loss)(*batch))
        if self.shards > 1:  # Shards differ in their number of known pixels.
            distributed.all_reduce(weight)
            weight = weight / self.shards
        return Loss(total, weight).mean()

    def backward(self, loss: Tensor, *args: Any, **options: Any) -> None:
        if self.replayed:
            self.replayed.set_gradients()
        else:
            super().backward(loss, *args, **options)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self._recorded("validation_loss", self.loss(*batch))

    def on_fit_start(self) -> None:
        pairs = zip(self.initial_weights, self.pack.parameters(), strict=False)
        self.initial_weights = [initial.to(parameter) for initial, parameter in pairs]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter, initial in zip(self.pack.parameters(), self.initial_weights, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.data - initial, alpha=self.recipe.decay_to_init)

    def on_train_epoch_start(self) -> None:
        self.loss_sums = {}

    def on_validation_epoch_start(self) -> None:
        self.loss_sums.pop("validation_loss", None)

    def on_validation_epoch_end(self) -> None:
        self._log_mean("validation_loss")

    def on_train_epoch_end(self) -> None:
        self._log_mean("train_loss")

    def on_fit_end(self) -> None:
        if isinstance(self.pack, PackedMlp):
            for network, weights in zip(self.networks, self.pack.member_states(), strict=True):
                network.load_state_dict(weights)

    def mean_losses(self, name: str) -> Tensor:
        """(M,): each network's over this epoch, and over all shards."""
        sums = self.loss_sums[name].clone()
        if self.shards > 1:
            distributed.all_reduce(sums)
        return sums[:-1] / sums[-1].clamp(min=1e-12)

    def _recorded(self, name: str, loss: Loss) -> Loss:
        """Summing on the device costs less than a `self.log` in every step."""
        sums = torch.cat([loss.total.detach(), loss.weight[None]])
        self.loss_sums[name] = self.loss_sums.get(name, 0) + sums
        return loss

    def _log_mean(self, name: str) -> None:
        if name in self.loss_sums:
            self.log(name, self.mean_losses(name).mean(), sync_dist=self.trainer.world_size > 1)
