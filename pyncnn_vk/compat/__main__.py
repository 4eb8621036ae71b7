"""Runs an unmodified program with `import ncnn` meaning pyncnn_vk.compat."""

import os
import runpy
import sys

from . import install

_USAGE = "Usage: python -m pyncnn_vk.compat (SCRIPT | -m MODULE) [ARGUMENT...]"


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    command = sys.argv[1 + is_module :]
    if command[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n{__doc__}")
        return
    if not command:
        sys.exit(_USAGE)
    if not is_module and not os.path.exists(command[0]):
        sys.exit(f"There is no script {command[0]!r}.\n{_USAGE}")
    install()
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, os.path.dirname(os.path.abspath(command[0])))
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main()
