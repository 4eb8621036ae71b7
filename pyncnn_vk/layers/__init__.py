"""What each ncnn layer means. Importing a module of this package registers the layers that it defines."""

import importlib
import pkgutil
from collections.abc import Collection, Mapping

from .base import REGISTRY, HostLayer, Layer, LayerError, param, register

__all__ = ["HostLayer", "Layer", "LayerError", "layer_types", "param", "register"]

# Most models need only these modules, so they are tried before the others.
_COMMONEST = (
    "convolution",
    "activations",
    "arithmetic",
    "slicing",
    "interp",
    "permuting",
    "pooling",
    "reshaping",
    "linear",
    "softmax",
)


def layer_types(needed: Collection[str] | None = None) -> Mapping[str, type[Layer]]:
    """The built-in layers by type name: all of them, or as many as it takes to have those `needed`."""
    for modules in (_COMMONEST, (module.name for module in pkgutil.iter_modules(__path__))):
        for module in modules:
            if needed is not None and all(name in REGISTRY for name in needed):
                for name in needed:  # another thread may have registered it, and still be in its module
                    importlib.import_module(REGISTRY[name].__module__)
                return REGISTRY
            importlib.import_module(f"{__name__}.{module}")
    return REGISTRY
