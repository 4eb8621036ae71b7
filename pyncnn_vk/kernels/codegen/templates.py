"""Finds and renders the GLSL templates."""

from functools import cache, lru_cache
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).resolve().parents[2]


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        # A wheel holds the folder inside the package; a checkout holds it beside the package.
        loader=jinja2.FileSystemLoader([_PACKAGE / "shaders", _PACKAGE.parent / "shaders"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


@lru_cache(maxsize=2048)
def render(template: str, **settings: object) -> str:
    return _environment().get_template(template).render(settings)
