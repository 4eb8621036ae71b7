"""What each ncnn layer means. Importing a module of this package registers the layers that it defines."""

import importlib
import pkgutil

from .base import REGISTRY, HostLayer, Layer, LayerError, param, register

__all__ = ["REGISTRY", "HostLayer", "Layer", "LayerError", "param", "register"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
