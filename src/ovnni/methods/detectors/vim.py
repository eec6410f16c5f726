"""Virtual-logit matching (Wang et al. 2022, arXiv 2203.10807): log sum exp(z) - a r.

With the origin o = -pinv(W) b, r is the length of h - o outside the D / 2 leading directions of
its second moment. a is the training mean of max z over that of r.
"""

import torch
from torch import Tensor

from ovnni.methods import Detector, Fitted, Rows, register


@register("vim")
class Vim(Detector):
    needs_last_layer = True

    def fit(self, train: Rows) -> Fitted:
        weight, bias = train.last_layer()
        origin = -torch.linalg.pinv(weight) @ bias
        centred = train.features - origin
        _, ascending = torch.linalg.eigh((centred.T @ centred).double())
        minor = ascending[:, : len(origin) - len(origin) // 2].float()
        residual = float((centred @ minor).norm(dim=1).mean())
        scale = float(train.logits.amax(1).mean()) / max(residual, 1e-6)
        return {"origin": origin, "minor": minor, "scale": scale}

    @staticmethod
    def certainty(
        logits: Tensor, features: Tensor, origin: Tensor, minor: Tensor, scale: float
    ) -> Tensor:
        return logits.logsumexp(1) - scale * ((features - origin) @ minor).norm(dim=1)
