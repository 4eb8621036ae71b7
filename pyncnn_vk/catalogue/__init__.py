"""Published models that can be asked for by name. `models.json` lists them; `download` gets their files."""

from .download import fetch, is_downloaded, models_folder
from .entries import Border, Entry, border_of, catalogue, suggestion

__all__ = [
    "Border",
    "Entry",
    "border_of",
    "catalogue",
    "fetch",
    "is_downloaded",
    "models_folder",
    "suggestion",
]
