"""Finds and renders the GLSL templates."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ...sources import SHADER_FOLDERS

if TYPE_CHECKING:
    import jinja2


def thread_sum(terms: Sequence[int], thread: str = "thread()") -> str:
    """GLSL for the sum of one term for each set bit of a thread's number; see `Ownership`.

    Bits whose terms double from one to the next are taken together, which a compiler would not find.
    """
    masks: dict[int, int] = {}  # the mask of each run of such bits, by its first bit
    for bit, term in enumerate(terms):
        if term and bit and term == 2 * terms[bit - 1]:
            first = max(masks)
            masks[first] |= 1 << bit - first
        elif term:
            masks[bit] = 1
    return " + ".join(["0", *(f"({thread} >> {bit} & {mask}) * {terms[bit]}" for bit, mask in masks.items())])


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # a stored plan may need a kernel's tile model, but never a template

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHADER_FOLDERS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,  # or the line behind an include would join its last
        auto_reload=False,
    )
    environment.globals["thread_sum"] = thread_sum
    return environment


@lru_cache(maxsize=2048)
def render(template: str, **settings: object) -> str:
    return _environment().get_template(template).render(settings)
