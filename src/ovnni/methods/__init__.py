"""Which members a method needs, and how its rule is built from them."""

from ovnni.methods.confidnet import ConfidNet
from ovnni.methods.distances import Mahalanobis, NearestNeighbours
from ovnni.methods.ensembles import DeepEnsemble, Mcp, SineEnsemble
from ovnni.methods.fast_ovnni import FastOvnni
from ovnni.methods.logit_scores import Energy, MaxLogit
from ovnni.methods.mc_dropout import McDropout
from ovnni.methods.method import Method
from ovnni.methods.ocsvm import OneClassSvm
from ovnni.methods.odin import Odin
from ovnni.methods.one_vs_all import OneVsAll, Ovnni, SineOvnni
from ovnni.methods.setup import Setup
from ovnni.methods.tradi import Tradi

__all__ = [
    "METHODS",
    "ConfidNet",
    "DeepEnsemble",
    "Energy",
    "FastOvnni",
    "Mahalanobis",
    "MaxLogit",
    "McDropout",
    "Mcp",
    "Method",
    "NearestNeighbours",
    "Odin",
    "OneClassSvm",
    "OneVsAll",
    "Ovnni",
    "Setup",
    "SineEnsemble",
    "SineOvnni",
    "Tradi",
]

METHODS: dict[str, Method] = {
    "mcp": Mcp(),
    "ova": OneVsAll(),
    "ovnni": Ovnni(),
    "deep_ensemble": DeepEnsemble(),
    "sine_ensemble": SineEnsemble(),
    "large_init_ensemble": SineEnsemble(activation="relu"),
    "tanh_ensemble": SineEnsemble(activation="tanh"),
    "bump_ensemble": SineEnsemble(activation="bump"),
    "adversarial_ensemble": DeepEnsemble(recipe={"adversarial": 0.01}),
    "mc_dropout": McDropout(),
    "tradi": Tradi(),
    "odin": Odin(),
    "confidnet": ConfidNet(),
    "ocsvm": OneClassSvm(),
    "max_logit": MaxLogit(),
    "energy": Energy(),
    "mahalanobis": Mahalanobis(),
    "knn": NearestNeighbours(),
    "entropy": DeepEnsemble(score="entropy"),
    "mutual_information": DeepEnsemble(score="mutual_information"),
    "ensemble_heads": DeepEnsemble(heads=True),
    "ovnni_heads": Ovnni(start="heads"),
    "ovnni_warm": Ovnni(start="warm"),
    "ovnni_joint": Ovnni(joint=True),
    "sine_ovnni": SineOvnni(),
    "fast_ovnni": FastOvnni(),
}
"""By the names that users type. A method's config changes the settings of its entry here."""
