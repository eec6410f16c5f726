"""Methods: which members each needs, and the rule that it builds from them.

Every file here is imported, and enters its methods in METHODS. Their classes are then attributes
of this package, as in `ovnni.methods.Ovnni`. So are the names that a method is written with.
"""

import pkgutil
from importlib import import_module

from ovnni.methods.detector import Detector, Fitted
from ovnni.methods.method import METHODS, Method, register
from ovnni.methods.reader import Reader, Rows
from ovnni.methods.rule import Rule
from ovnni.methods.setup import Setup

__all__ = ["METHODS", "Detector", "Fitted", "Method", "Reader", "Rows", "Rule", "Setup", "register"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
globals().update({type(method).__name__: type(method) for method in METHODS.values()})
