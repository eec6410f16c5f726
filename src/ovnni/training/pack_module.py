"""What all the LightningModules share: their steps, their optimiser and their logged losses."""

import inspect
from collections.abc import Sequence
from copy import copy
from functools import partial
from math import inf
from typing import Any, Self, cast

import torch
from lightning import LightningModule
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ovnni.core.errors import OvnniError
from ovnni.core.member import Blueprint, Recipe
from ovnni.core.preprocessing import Preprocessing
from ovnni.core.transfer import to_device_async
from ovnni.data.augmentation import augment
from ovnni.data.images.inputs import is_normalised
from ovnni.networks.initialisation import apply_initialiser
from ovnni.networks.mlp import Mlp, blueprint_of
from ovnni.networks.packing import Pack, PackedMlp, Separate
from ovnni.networks.side_by_side import SideBySide
from ovnni.training import saved_arguments
from ovnni.training.objectives import Loss
from ovnni.training.optimisers import make_optimizer, rate_factor
from ovnni.training.replay import ReplayedStep


class PackModule(LightningModule):
    """Trains its `networks` side by side on the sum of their losses, which couples nothing.

    `recipe` gives the optimiser, its schedule and the augmentation; the number of epochs and the
    precision are the Trainer's. With `preprocessing`, inputs are images that have yet to be
    normalised. It logs `train_loss`, `validation_loss` and `test_loss`, averaged over the networks.
    """

    def __init__(
        self, networks: Sequence[nn.Module], recipe: Recipe, preprocessing: Preprocessing | None
    ) -> None:
        super().__init__()
        self.networks = tuple(networks)  # No ModuleList, since the pack holds them.
        if len(set(self.networks)) < len(self.networks):
            raise OvnniError("The same network is given twice. Make a new one for each.")
        self.recipe, self.preprocessing = recipe, preprocessing
        for network in networks if recipe.initialiser else ():
            apply_initialiser(network, recipe.initialiser)
        self._use(Separate(networks))
        self.blueprints: list[Blueprint | None] = []
        """The networks', where whoever built them has told."""
        self.augmentation = recipe.augmentation
        self.steps_done = 0
        """Where the schedule starts, for a training that is resumed without Lightning's help."""
        self.shards = 1
        self.replayed: ReplayedStep | None = None
        self.loss_sums: dict[str, Tensor] = {}

    def _use(self, pack: Pack) -> None:
        self.pack = pack
        self.run_in_training: Any = pack.__call__
        decayed = pack.parameters() if self.recipe.decay_to_init else ()
        self.initial_weights = [parameter.detach().clone() for parameter in decayed]

    def run_as_one(self) -> None:
        """For `Mlp`s of one shape, where nothing looks on: from here a faster copy trains in the
        place of `networks`, and only `member_states` gives its weights."""
        self._use(PackedMlp(cast(Sequence[Mlp], self.networks)))

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        raise NotImplementedError

    def all_outputs(self, inputs: Tensor) -> Tensor:
        """(M, B, K, ...) for M networks."""
        outputs = self.run_in_training(inputs) if self.training else self.pack(inputs)
        return outputs.to(self.dtype)

    def parameter_groups(self) -> Any:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def member_states(self) -> list[dict[str, Tensor]]:
        """What is kept of each network."""
        return self.pack.member_states()

    def configure_optimizers(self) -> Any:
        trainer, done = self.trainer, self.steps_done
        # In mixed precision, Lightning will not clip for a fused optimiser.
        fused = not trainer.gradient_clip_val
        optimizer = make_optimizer(self.parameter_groups(), self.recipe, fused=fused)
        total = trainer.estimated_stepping_batches
        shape = partial(rate_factor, self.recipe.schedule if 0 < total < inf else "constant")
        schedule = LambdaLR(optimizer, lambda step: shape(min(1, (done + step) / max(1, total))))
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
        batch = [batch] if isinstance(batch, Tensor) else batch
        if not isinstance(batch, list | tuple):  # A subclass's own kind.
            return move_data_to_device(batch, device)
        inputs, *others = (
            to_device_async(part, device) if isinstance(part, Tensor) else part for part in batch
        )
        if others and isinstance(others[0], Tensor) and not others[0].is_floating_point():
            others[0] = others[0].long()
        if self.augmentation and self.trainer.training:
            inputs, others[0] = self._augmented(inputs, others[0])
        if self.preprocessing:
            inputs = self.preprocessing.normalise(inputs)
        return inputs.to(self.dtype), *others

    def _augmented(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        inputs = inputs if self.preprocessing else inputs.float()
        if inputs.ndim != 4:
            raise OvnniError("recipe.augmentation is for images of shape (B, C, H, W).")
        is_checked = self.augmentation.jitter and inputs.is_floating_point()
        if is_checked and is_normalised(float(inputs.min()), float(inputs.max())):
            raise OvnniError("recipe.augmentation.jitter is for images that run from 0 to 1.")
        return augment(inputs, labels, self.augmentation)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int = 0) -> Tensor:
        total, weight = self._recorded("train_loss", (self.replayed or self.loss)(*batch[:2]))
        if self.shards > 1:  # Shards differ in their number of known pixels.
            distributed.all_reduce(weight)
            weight = weight / self.shards
        return Loss(total, weight).mean()

    def backward(self, loss: Tensor, *args: Any, **options: Any) -> None:
        if self.replayed:
            self.replayed.set_gradients()
        else:
            super().backward(loss, *args, **options)

    def validation_step(
        self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int | None = None
    ) -> None:
        self._recorded(_of_loader("validation_loss", dataloader_idx), self.loss(*batch[:2]))

    def test_step(
        self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int | None = None
    ) -> None:
        self._recorded(_of_loader("test_loss", dataloader_idx), self.loss(*batch[:2]))

    def predict_step(
        self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        return self(batch[0])

    def on_fit_start(self) -> None:
        pairs = zip(self.initial_weights, self.pack.parameters(), strict=False)
        self.initial_weights = [initial.to(parameter) for initial, parameter in pairs]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter, initial in zip(self.pack.parameters(), self.initial_weights, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.data - initial, alpha=self.recipe.decay_to_init)
        for network in self.networks if self.recipe.gradient_clip else ():
            nn.utils.clip_grad_norm_(network.parameters(), self.recipe.gradient_clip)

    def on_train_epoch_start(self) -> None:
        self.loss_sums = {}

    def on_validation_epoch_start(self) -> None:
        self._forget("validation_loss")

    def on_validation_epoch_end(self) -> None:
        self._log_mean("validation_loss")

    def on_train_epoch_end(self) -> None:
        self._log_mean("train_loss")
        self._forget("train_loss")

    def on_test_epoch_end(self) -> None:
        self._log_mean("test_loss")
        self._forget("test_loss")

    @property
    def further_arguments(self) -> dict[str, Any]:
        """Of `__init__`, as tensors and plain values."""
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        blueprints = self.blueprints or [blueprint_of(network) for network in self.networks]
        checkpoint["initial_weights"] = self.initial_weights
        checkpoint["ovnni"] = {
            "networks": saved_arguments.describe_networks(blueprints),
            "recipe": saved_arguments.describe_recipe(self.recipe),
            "preprocessing": self.preprocessing and self.preprocessing.description,
            **self.further_arguments,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.recipe.decay_to_init:
            self.initial_weights = checkpoint.get("initial_weights") or self.initial_weights
        if any(key.startswith(saved_arguments.PACKED) for key in checkpoint["state_dict"]):
            for optimizer in checkpoint.get("optimizer_states", []):
                saved_arguments.unpack_optimizer(optimizer, len(self.networks))

    def load_state_dict(self, state_dict: Any, *args: Any, **options: Any) -> Any:
        state_dict = copy(state_dict)
        saved_arguments.unpack_weights(state_dict)
        return super().load_state_dict(state_dict, *args, **options)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **given: Any) -> Self:
        """What is not given comes from the checkpoint, unless it is the user's own code."""
        weights_only = given.setdefault("weights_only", True)
        checkpoint = TorchCheckpointIO().load_checkpoint(checkpoint_path, weights_only=weights_only)
        wanted = _argument_names(cls) - given.keys()
        given |= saved_arguments.restored(checkpoint, wanted)
        return super().load_from_checkpoint(checkpoint_path, *args, **given)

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

    def _log_mean(self, kind: str) -> None:
        for name in self.loss_sums:
            if name.startswith(kind):
                mean = self.mean_losses(name).mean()
                is_shared = self.trainer.world_size > 1
                self.log(name, mean, prog_bar=True, sync_dist=is_shared, add_dataloader_idx=False)

    def _forget(self, kind: str) -> None:
        self.loss_sums = {k: sums for k, sums in self.loss_sums.items() if not k.startswith(kind)}


def _of_loader(name: str, index: int | None) -> str:
    """As Lightning names the figures of several loaders."""
    return name if index is None else f"{name}/dataloader_idx_{index}"


def _argument_names(kind: type) -> set[str]:
    """With those that its `**kwargs` pass on."""
    parameters = inspect.signature(kind).parameters.values()
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    inherited = _argument_names(kind.__mro__[1]) if passes_on else set()
    return {parameter.name for parameter in parameters} | inherited
