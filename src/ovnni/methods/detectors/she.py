"""Simplified Hopfield energy (Zhang et al. 2023): the feature times the mean feature of the
predicted class's rightly classified training images."""

from torch import Tensor
from torch.nn import functional as F

from ovnni.methods import Detector, Fitted, Rows, register


@register("she")
class HopfieldEnergy(Detector):
    def fit(self, train: Rows) -> Fitted:
        is_right = train.logits.argmax(1) == train.labels
        members = (F.one_hot(train.labels, train.logits.shape[1]) * is_right[:, None]).T.float()
        return {"patterns": members @ train.features / members.sum(1, keepdim=True).clamp(min=1)}

    @staticmethod
    def certainty(logits: Tensor, features: Tensor, patterns: Tensor) -> Tensor:
        return (features * patterns[logits.argmax(1)]).sum(1)
