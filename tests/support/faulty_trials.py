"""The self-test's process, with faults in some of its trials."""

import os
import time

from pyncnn_vk.autotune import trust
from pyncnn_vk.verification import self_test


def crash(target):
    os._exit(11)


def hang(target):
    time.sleep(600)


def wrong_in_fp16(target):
    return "it is wrong" if target.precision.half_quads else ""


def serve(faults, *call):
    """`faults` maps the names of trials to the functions above."""

    def problem(device, name, compiled):
        return faults[name](compiled.compilation.target) if name in faults else real(device, name, compiled)

    real, trust._problem = trust._problem, problem
    self_test._serve(*call)
