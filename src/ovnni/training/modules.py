"""The LightningModules. Each trains under a plain `Trainer.fit(module, loader)`.

A batch is (inputs, labels), with labels (B,) or masks (B, H, W). Negative labels count in no loss.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from lightning import LightningModule
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ovnni.errors import OvnniError
from ovnni.labels import enet_class_weights
from ovnni.member import SINE_INIT, Init, Recipe
from ovnni.networks.activations import Sine
from ovnni.networks.initialisation import initialise
from ovnni.networks.last_layer import logits_and_features
from ovnni.networks.mlp import Mlp
from ovnni.networks.packing import Pack, PackedMlp, Separate, can_be_packed
from ovnni.networks.side_by_side import SideBySide
from ovnni.prediction import resize_maps
from ovnni.predictors.rule import log_mean_softmax
from ovnni.preprocessing import Preprocessing
from ovnni.training import objectives
from ovnni.training.objectives import Loss
from ovnni.training.optimisers import make_optimizer, rate_factor
from ovnni.training.replay import ReplayedStep
from ovnni.transfer import sent

DEFAULT_RECIPE = Recipe()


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
        inputs, labels = (sent(each, device) for each in batch)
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


class EnsembleClassifier(PackModule):
    """Softmax classifiers. Calling it gives the log of their mean probabilities.

    `class_shares` (K,) are the classes' shares of the training data, for `recipe.class_weights`.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        networks: Sequence[nn.Module],
        recipe: Recipe = DEFAULT_RECIPE,
        class_shares: Tensor | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__(networks, recipe, preprocessing)
        if recipe.adversarial and len(networks) > 1:
            raise OvnniError("Each network needs its own adversarial examples: train them apart.")
        weights = None
        if recipe.class_weights:
            if class_shares is None:
                raise OvnniError("recipe.class_weights needs class_shares.")
            weights = enet_class_weights(class_shares)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return log_mean_softmax(self.all_outputs(inputs), len(self.networks))

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        if self.recipe.adversarial and self.training:
            inputs = torch.cat([inputs, self._adversarial(inputs, labels)])
            labels = torch.cat([labels, labels])
        return self._cross_entropy(self.all_outputs(inputs), labels)

    def _cross_entropy(self, logits: Tensor, labels: Tensor) -> Loss:
        if logits.ndim == 3 and labels.ndim == 2:  # Each sample has a label for each of its cells.
            logits = logits.unflatten(2, (-1, labels.shape[1]))
        weights = self.class_weights
        if weights is None:
            weights = torch.ones(logits.shape[2], dtype=self.dtype, device=logits.device)  # type: ignore[arg-type]
        return objectives.cross_entropy(logits, labels, weights)

    def _adversarial(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """The fast gradient sign method (Goodfellow et al. 2015)."""
        inputs = inputs.detach().requires_grad_()
        total, _ = self._cross_entropy(self.pack(inputs), labels)
        (gradient,) = torch.autograd.grad(total.sum(), inputs)
        step = self.recipe.adversarial * gradient.sign()
        if self.preprocessing:
            normalise = self.preprocessing.normalise
            return inputs.detach() + normalise(step) - normalise(torch.zeros_like(step))
        return inputs.detach() + step


class AllVsAllClassifier(EnsembleClassifier):
    """One ordinary softmax classifier. Calling it gives the logits."""

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe = DEFAULT_RECIPE,
        class_shares: Tensor | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__([network], recipe, class_shares, preprocessing)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.all_outputs(inputs)[0]


class SineEnsembleClassifier(EnsembleClassifier):
    """Networks with a `Sine` layer, started from large weights (Maennel 2019).

    It draws their weights anew: as `init` says, which may be one for each, and from `seeds`.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        recipe: Recipe = DEFAULT_RECIPE,
        class_shares: Tensor | None = None,
        preprocessing: Preprocessing | None = None,
        *,
        init: Init | Sequence[Init] = SINE_INIT,
        seeds: Sequence[int] | None = None,
    ) -> None:
        inits = [init] * len(networks) if isinstance(init, Init) else init
        seeds = torch.randint(2**62, (len(networks),)).tolist() if seeds is None else seeds
        for network, deviations, seed in zip(networks, inits, seeds, strict=True):
            if not any(isinstance(layer, Sine) for layer in network.modules()):
                raise OvnniError("Each network of a sine ensemble needs an `ovnni.Sine` layer.")
            initialise(network, deviations, torch.Generator().manual_seed(seed))
        super().__init__(networks, recipe, class_shares, preprocessing)


class OneVsAllClassifier(PackModule):
    """Binary classifiers, each of one class against the other known ones, on weighted binary
    cross-entropy (Franchi et al. 2020). Calling it gives their logits, joined on axis 1.

    `positive_classes` has each network's class, or its classes if it has several outputs. By
    default, network j has class j. `class_shares` (K,) are the classes' shares of the data.
    """

    positive_classes: Tensor
    class_shares: Tensor

    def __init__(
        self,
        networks: nn.Module | Sequence[nn.Module],
        class_shares: Tensor,
        recipe: Recipe = DEFAULT_RECIPE,
        preprocessing: Preprocessing | None = None,
        *,
        positive_classes: Sequence[int] | Sequence[Sequence[int]] | None = None,
        unlabelled_negative: bool = False,
    ) -> None:
        listed = list(networks) if isinstance(networks, Sequence | nn.ModuleList) else [networks]
        super().__init__(listed, recipe, preprocessing)
        classes = torch.tensor(range(len(listed)) if positive_classes is None else positive_classes)
        self.register_buffer("positive_classes", classes.view(len(listed), -1), persistent=False)
        self.register_buffer("class_shares", torch.as_tensor(class_shares), persistent=False)
        self.unlabelled_negative = unlabelled_negative

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat(list(self.all_outputs(inputs)), 1)

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        logits = self.all_outputs(inputs)
        if logits.shape[2] != self.positive_classes.shape[1]:
            raise OvnniError(f"Name a positive class for each of the {logits.shape[2]} outputs.")
        return objectives.weighted_bce(
            logits, labels, self.positive_classes, self.class_shares, self.unlabelled_negative
        )


class ConfidenceRegressor(PackModule):
    """ConfidNet's head, on a classifier that stays frozen and in evaluation mode."""

    def __init__(
        self,
        head: nn.Module,
        classifier: nn.Module,
        recipe: Recipe = DEFAULT_RECIPE,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__([head], recipe, preprocessing)
        self.frozen = [classifier]  # In a list, where train() does not reach it.

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        with torch.no_grad():
            logits, features = logits_and_features(self.frozen[0].to(self.dtype), inputs)
        outputs = resize_maps(self.all_outputs(features)[0], labels.shape[1:])[None]
        return objectives.true_class_probability_error(outputs, labels, logits)


class Regressor(PackModule):
    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        return objectives.squared_error(self.all_outputs(inputs), labels)
