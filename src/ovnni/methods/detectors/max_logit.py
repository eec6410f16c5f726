"""The largest logit (Hendrycks et al. 2022, arXiv 1911.11132)."""

from torch import Tensor

from ovnni.methods import Detector, register


@register("max_logit")
class MaxLogit(Detector):
    reads = "logits"

    @staticmethod
    def certainty(logits: Tensor, features: Tensor) -> Tensor:
        return logits.amax(1)
