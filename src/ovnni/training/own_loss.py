"""A loss of the user's. It sees one network's rows, one for each image or pixel that counts."""

from typing import Any

import torch
from torch import Tensor, nn

from ovnni.core.errors import OvnniError
from ovnni.core.labels import is_known
from ovnni.core.targets import Target, asked_for
from ovnni.training.objectives import Loss


class OwnLoss(nn.Module):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.name, self.function = target.name, target.made()
        if any(parameter.requires_grad for parameter in self.parameters()):
            raise OvnniError(
                f"The loss {self.name} has parameters. Only the networks' are trained."
            )
        called = getattr(self.function, "forward", self.function)
        self.takes_shares = bool(asked_for(called, {"shares": None}))

    def all_vs_all(
        self, logits: Tensor, labels: Tensor, shares: Tensor | None, class_weights: Tensor | None
    ) -> Loss:
        """Logits (M, B, K, ...) and labels (B, ...)."""
        is_used = is_known(labels)
        rows, used = logits.movedim(2, -1)[:, is_used], labels[is_used]
        weights = None if class_weights is None else class_weights[used]
        totals = [self._total(of_network, used, shares, weights) for of_network in rows]
        weight = is_used.sum() if weights is None else weights.sum()
        return Loss(torch.stack(totals), weight.to(logits.dtype))

    def one_vs_all(
        self, logits: Tensor, labels: Tensor, classes: Tensor, shares: Tensor, is_used: Tensor
    ) -> Loss:
        """`classes` (M, K) is each output's positive class."""
        rows, used = logits.movedim(2, -1)[:, is_used], labels[is_used][:, None]
        totals = [
            self._total(of_network, (used == positive).to(logits.dtype), shares[positive])
            for of_network, positive in zip(rows, classes, strict=True)
        ]
        return Loss(torch.stack(totals), is_used.sum().to(logits.dtype))

    def _total(
        self, logits: Tensor, targets: Tensor, shares: Tensor | None, weights: Tensor | None = None
    ) -> Tensor:
        if not len(logits):
            return logits.sum()
        losses = self._losses(logits, targets, {"shares": shares} if self.takes_shares else {})
        if losses.ndim:
            by_row = losses.reshape(len(logits), -1).sum(1)
            return by_row.sum() if weights is None else by_row @ weights.to(by_row)
        if weights is not None:
            raise OvnniError(
                f"The loss {self.name} gives a mean, to which class weights cannot be applied. "
                'Have it give a loss for each row, as reduction="none" does, or set '
                "recipe.class_weights=false."
            )
        return losses * len(logits)

    def _losses(self, logits: Tensor, targets: Tensor, further: dict[str, Any]) -> Tensor:
        try:
            losses = self.function(logits, targets, **further)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise OvnniError(
                f"The loss {self.name} fails on logits {tuple(logits.shape)} and targets "
                f"{tuple(targets.shape)} of {targets.dtype}: {error}"
            ) from error
        if not isinstance(losses, Tensor) or (logits.requires_grad and not losses.requires_grad):
            raise OvnniError(f"The loss {self.name} must return a tensor that has a gradient.")
        if losses.shape not in ((), logits.shape[:1], (len(logits), 1), logits.shape):
            raise OvnniError(
                f"The loss {self.name} gives {tuple(losses.shape)} for logits "
                f"{tuple(logits.shape)}. It must give a mean, or a loss for each row or logit."
            )
        return losses
