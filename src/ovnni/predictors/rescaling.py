"""Rules that wrap another, to turn its certainty into a better confidence."""

from torch import Tensor

from ovnni.prediction import Scores
from ovnni.predictors.rule import Rule, softmax_scores


class Rescaled(Rule):
    """confidence = sigmoid(slope x certainty + offset), with a positive slope."""

    def __init__(self, rule: Rule, slope: float, offset: float) -> None:
        super().__init__()
        self.rule, self.slope, self.offset = rule, slope, offset

    def forward(self, inputs: Tensor) -> Scores:
        log_scores, certainty = self.rule(inputs)
        return Scores(log_scores, self.slope * certainty + self.offset)


class Tempered(Rule):
    """Temperature scaling (Guo et al. 2017). Where the confidence is not the largest softmax, its
    log-odds have a temperature of their own."""

    def __init__(self, rule: Rule, temperature: float, certainty_temperature: float) -> None:
        super().__init__()
        self.rule, self.temperature = rule, temperature
        self.certainty_temperature = certainty_temperature

    def forward(self, inputs: Tensor) -> Scores:
        log_scores, certainty = self.rule(inputs)
        log_scores = (log_scores / self.temperature).log_softmax(1)
        if self.rule.is_softmax:
            return softmax_scores(log_scores)
        return Scores(log_scores, certainty / self.certainty_temperature)
