"""Python scripts in processes of their own, for tests of signals, forks and exits."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TESTS = Path(__file__).resolve().parent.parent
_SECONDS = 300


def start_python(*parts, **environment):
    """The script is the parts joined. It can import the package and `support`."""
    script = "\n".join(map(textwrap.dedent, parts))
    prelude = f"import sys; sys.path += [{str(_TESTS)!r}]\n"
    return _start(["-c", prelude + script], environment)


def _start(arguments, environment):
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=_TESTS.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=_SECONDS)
    finally:
        process.kill()
    return subprocess.CompletedProcess("python", process.returncode, output, errors)


def run_python(*parts, **environment):
    return finish(start_python(*parts, **environment))


def run_program(*arguments, **environment):
    """`python ARGUMENTS`, in the checkout."""
    return finish(_start(arguments, environment))
