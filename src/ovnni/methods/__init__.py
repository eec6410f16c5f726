"""Methods: which members each needs, and the rule that it builds from them.

Every file here is imported, and enters its methods in METHODS. Their classes are then attributes
of this package, as in `ovnni.methods.Ovnni`.
"""

import pkgutil
from importlib import import_module

from ovnni.methods.detector import Detector
from ovnni.methods.method import METHODS, Method
from ovnni.methods.setup import Setup

__all__ = ["METHODS", "Detector", "Method", "Setup"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
globals().update({type(method).__name__: type(method) for method in METHODS.values()})
