"""Which of a run's models to ship. No data has a say, so test data cannot have one."""

from collections.abc import Collection

PREFERRED = [
    *("kernel_ovnni", "fast_ovnni", "sine_ovnni", "sine_ensemble", "ovnni", "deep_ensemble"),
    *("knn", "mahalanobis", "max_logit"),
]
"""As they fared on development outliers, the best first."""


def recommended(methods: Collection[str]) -> str | None:
    return next((name for name in [*PREFERRED, *methods] if name in methods), None)
