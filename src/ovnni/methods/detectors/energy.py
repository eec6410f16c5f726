"""Minus the free energy, log sum exp(logits) (Liu et al. 2020, arXiv 2010.03759)."""

from torch import Tensor

from ovnni.methods import Detector, register


@register("energy")
class Energy(Detector):
    reads = "logits"

    @staticmethod
    def certainty(logits: Tensor, features: Tensor) -> Tensor:
        return logits.logsumexp(1)
