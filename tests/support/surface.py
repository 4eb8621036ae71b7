"""Lists what programs may rely on: public names with their arguments, and commands with their flags.

Run as a script with a release on PYTHONPATH, it prints that release's record for tests/promises.
"""

import dataclasses
import enum
import importlib
import inspect
import json
from contextlib import suppress

MODULES = ("pyncnn_vk", "pyncnn_vk.custom", "pyncnn_vk.compat")
OPTIONAL = ", optional"
# Only the package makes these objects, and a tensor's place in the graph is the compiler's business.
_INTERNAL = {
    "pyncnn_vk.Net.__init__",
    "pyncnn_vk.DeviceInfo.__init__",
    *(f"pyncnn_vk.custom.Tensor.{name}" for name in ("__init__", "op", "inputs", "origin", "is_constant")),
}


def surface():
    """For each name and each command, a description of each of its arguments."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found.update(_entries(f"{module.__name__}.{name}", getattr(module, name)))
    program = importlib.import_module("pyncnn_vk.cli").app
    commands = {name: program.get_command(None, name) for name in program.list_commands(None)}
    found["pyncnn-vk"] = dict(_flags(program))
    found.update({f"pyncnn-vk {name}": dict(_flags(command)) for name, command in commands.items()})
    return {name: arguments for name, arguments in found.items() if name not in _INTERNAL}


def broken_promises(old, new):
    """What a program written against `old` could trip over in `new`."""
    for name, arguments in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for argument, description in arguments.items():
            now = new[name].get(argument, "gone")
            if now != description and not now.startswith(description + OPTIONAL):
                yield f"{name}: {argument} was {description}, and is {now}"
        for argument, description in new[name].items():
            if argument not in arguments and OPTIONAL not in description:
                yield f"{name}: {argument} is new, and required"


def _entries(name, value):
    if not inspect.isclass(value):
        yield name, dict(_arguments(value))
    elif issubclass(value, enum.Enum):
        yield name, {}
        for member, constant in value.__members__.items():
            yield f"{name}.{member} == {constant.value!r}", {}
    else:
        yield name, {}
        for base in value.__mro__[1:-1]:
            if base.__name__ in _exported_names() or base.__module__ == "builtins":
                yield f"{name} is a {base.__name__}", {}
        for member in sorted(_members(value)):
            yield from _entries(f"{name}.{member}", getattr(value, member, None))


def _exported_names():
    return {name for module in MODULES for name in importlib.import_module(module).__all__}


def _members(cls):
    """Public attributes, and the special methods that the package defines."""
    members = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in cls.__mro__:
        if base.__module__.startswith("pyncnn_vk"):
            members.update(vars(base), inspect.get_annotations(base))
    if cls.__module__.startswith("pyncnn_vk.compat"):
        with suppress(TypeError):  # it needs arguments, or is not made by its users
            members.update(vars(cls()))
    return {
        name
        for name in members
        if not name.startswith("_") or (name.endswith("__") and inspect.isfunction(getattr(cls, name, None)))
    } - {"__post_init__", "__repr__", "__setattr__", "__delattr__", "__replace__", "__annotate_func__"}


def _arguments(function):
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield "*" if p.kind is p.VAR_POSITIONAL else "**", "any number" + OPTIONAL
        else:
            kind = p.kind.description + ("" if p.kind is p.KEYWORD_ONLY else f" {position}")
            yield p.name, kind if p.default is p.empty else f"{kind}{OPTIONAL}: {_literal(p.default)}"


def _flags(command):
    positions = [p for p in command.params if p.param_type_name == "argument"]
    for p in command.params:
        kind = "switch" if getattr(p, "is_flag", False) else "values" if p.nargs != 1 else "value"
        default = p.to_info_dict()["default"]
        kind += " repeated" * p.multiple + ("" if p.required else f"{OPTIONAL}: {_literal(default)}")
        for flag in [f"argument {positions.index(p)}"] if p in positions else [*p.opts, *p.secondary_opts]:
            yield flag, kind


def _literal(value):
    """The same in every process, which an object's address is not."""
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(arguments)}" for name, arguments in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
