"""Makes a Click command from a function whose parameters are annotated with `Option` or `Argument`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import click


class Option:
    """Without `flags`, the flag follows from the parameter's name, and a bool also gets one with `--no-`."""

    def __init__(self, *flags: str, help: str, metavar: str | None = None, min: int | None = None) -> None:
        self.flags, self.help, self.metavar, self.min = flags, help, metavar, min


class Argument:
    """`callback` turns the text into the parameter's value."""

    def __init__(self, *, metavar: str, help: str, callback: Callable[[Any], Any] | None = None) -> None:
        self.metavar, self.help, self.callback = metavar, help, callback


class _Command(click.Command):
    """Its help explains the arguments too, which Click's own leaves out."""

    arguments: list[Argument]

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        if self.arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(argument.metavar, argument.help) for argument in self.arguments])
        super().format_options(context, formatter)


def command_of(name: str, function: Callable[..., None]) -> click.Command:
    """A parameter that is called `context` gets Click's."""
    hints, given = get_type_hints(function, include_extras=True), inspect.signature(function).parameters
    declared = {key: get_args(hints[key]) for key in given if key != "context"}
    lists = [key for key, (kind, _) in declared.items() if get_origin(_without_none(kind)) is list]

    def call(**values: Any) -> None:
        values |= {key: list(values[key]) or None for key in lists}
        function(**values, **({"context": click.get_current_context()} if "context" in given else {}))

    parameters = [_parameter(given[key], _without_none(kind), how) for key, (kind, how) in declared.items()]
    summary = (function.__doc__ or "").partition("\n")[0]  # Click would cut it off at the terminal's edge
    command = _Command(name, callback=call, params=parameters, help=function.__doc__, short_help=summary)
    command.arguments = [how for _, how in declared.values() if isinstance(how, Argument)]
    return command


def _without_none(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind


def _parameter(given: inspect.Parameter, kind: Any, how: Option | Argument) -> click.Parameter:
    is_list, is_required = get_origin(kind) is list, given.default is given.empty
    kind = get_args(kind)[0] if is_list else kind
    settings: dict[str, Any] = {"metavar": how.metavar, "required": is_required}
    settings["type"] = click.Path(readable=False, path_type=Path) if kind is Path else kind
    if not is_required and not is_list:
        settings["default"] = given.default
    if isinstance(how, Argument):
        if convert := how.callback:
            settings["callback"] = lambda _context, _parameter, value: convert(value)
        return click.Argument([given.name], nargs=-1 if is_list else 1, **settings)
    if how.min is not None:
        settings["type"] = (click.IntRange if kind is int else click.FloatRange)(min=how.min)
    flag = given.name.replace("_", "-")
    flags = how.flags or [f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}"]
    if kind is bool:
        settings["is_flag"] = True
    shows_default = kind is not bool and given.default is not None
    return click.Option(
        [given.name, *flags], multiple=is_list, help=how.help, show_default=shows_default, **settings
    )
