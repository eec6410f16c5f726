"""The LightningModules. Each trains under a plain `Trainer.fit(module, loader)`.

A batch is (inputs, labels), with labels (B,) or masks (B, H, W). Negative labels count in no loss.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.labels import enet_class_weights, is_known
from ovnni.core.member import SINE_INIT, Init, Recipe
from ovnni.core.prediction import resize_maps
from ovnni.core.preprocessing import Preprocessing
from ovnni.methods.rule import log_mean_softmax
from ovnni.networks.activations import Sine
from ovnni.networks.initialisation import initialise
from ovnni.networks.last_layer import logits_and_features
from ovnni.training import objectives
from ovnni.training.objectives import Loss
from ovnni.training.own_loss import OwnLoss
from ovnni.training.pack_module import PackModule

DEFAULT_RECIPE = Recipe()


class _Classifier(PackModule):
    """Its test also logs `test_accuracy`."""

    def labels_for(self, inputs: Tensor) -> Tensor:
        return self(inputs).argmax(1)

    def test_step(
        self, batch: Sequence[Tensor], batch_idx: int = 0, dataloader_idx: int | None = None
    ) -> None:
        super().test_step(batch, batch_idx, dataloader_idx)
        inputs, labels, *_ = batch
        is_right = (self.labels_for(inputs) == labels)[is_known(labels)]
        accuracy = is_right.sum() / max(1, len(is_right))
        self.log("test_accuracy", accuracy, batch_size=len(is_right), sync_dist=True)


class EnsembleClassifier(_Classifier):
    """Softmax classifiers. Calling it gives the log of their mean probabilities.

    `class_shares` (K,) are the classes' shares of the training data, for `recipe.class_weights`.
    """

    class_weights: Tensor | None
    class_shares: Tensor | None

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
        self.register_buffer("class_shares", class_shares, persistent=False)
        self.own_loss = recipe.loss and OwnLoss(recipe.loss)

    @property
    def further_arguments(self) -> dict[str, Any]:
        return {"class_shares": self.class_shares}

    def forward(self, inputs: Tensor) -> Tensor:
        return log_mean_softmax(self.all_outputs(inputs), len(self.networks))

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        if self.recipe.adversarial and self.training:
            inputs = torch.cat([inputs, self._adversarial(inputs, labels)])
            labels = torch.cat([labels, labels])
        return self._loss_of(self.all_outputs(inputs), labels)

    def _loss_of(self, logits: Tensor, labels: Tensor) -> Loss:
        if logits.ndim == 3 and labels.ndim == 2:  # Each sample has a label for each of its cells.
            logits = logits.unflatten(2, (-1, labels.shape[1]))
        if self.own_loss:
            return self.own_loss.all_vs_all(logits, labels, self.class_shares, self.class_weights)
        weights = self.class_weights
        if weights is None:
            weights = torch.ones(logits.shape[2], dtype=self.dtype, device=logits.device)  # type: ignore[arg-type]
        return objectives.cross_entropy(logits, labels, weights)

    def _adversarial(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """The fast gradient sign method (Goodfellow et al. 2015)."""
        inputs = inputs.detach().requires_grad_()
        total, _ = self._loss_of(self.pack(inputs), labels)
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


class OneVsAllClassifier(_Classifier):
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
        if not all(0 <= share <= 1 for share in class_shares):
            raise OvnniError("class_shares run from 0 to 1. Divide the counts by their sum.")
        classes = torch.tensor(range(len(listed)) if positive_classes is None else positive_classes)
        self.register_buffer("positive_classes", classes.view(len(listed), -1), persistent=False)
        self.register_buffer("class_shares", torch.as_tensor(class_shares), persistent=False)
        self.unlabelled_negative = unlabelled_negative
        self.own_loss = recipe.one_vs_all_loss and OwnLoss(recipe.one_vs_all_loss)
        if recipe.loss and not recipe.one_vs_all_loss:
            raise OvnniError("recipe.loss is for all-vs-all networks. Set recipe.one_vs_all_loss.")

    @property
    def further_arguments(self) -> dict[str, Any]:
        return {
            "class_shares": self.class_shares,
            "positive_classes": self.positive_classes.tolist(),
            "unlabelled_negative": self.unlabelled_negative,
        }

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat(list(self.all_outputs(inputs)), 1)

    def labels_for(self, inputs: Tensor) -> Tensor:
        return self.positive_classes.flatten()[self(inputs).argmax(1)]

    def loss(self, inputs: Tensor, labels: Tensor) -> Loss:
        logits = self.all_outputs(inputs)
        if logits.shape[2] != self.positive_classes.shape[1]:
            raise OvnniError(f"Name a positive class for each of the {logits.shape[2]} outputs.")
        classes, shares = self.positive_classes, self.class_shares
        if self.own_loss:
            is_used = is_known(labels) | self.unlabelled_negative
            return self.own_loss.one_vs_all(logits, labels, classes, shares, is_used)
        return objectives.weighted_bce(logits, labels, classes, shares, self.unlabelled_negative)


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
