"""Makes every kernel report an index beyond a buffer's binding. A GPU would fault, or hide it."""

import numpy as np

from pyncnn_vk.compiler.codegen.builder import ShaderBuilder
from pyncnn_vk.runtime.vulkan.run import Run

_STRAYED = 2  # in the overflow flag


def check_bounds(patch):
    bind, launch, overflow = ShaderBuilder.bind, ShaderBuilder.launch, Run._overflow

    def checked_bind(shader, *arguments):
        array = bind(shader, *arguments)
        name, bracket, _ = array.element.partition("[")
        return array._replace(element=f"{name}[checked_index({{}}, {name}.length())]") if bracket else array

    def checked_launch(shader, *arguments, **settings):
        shader.guarded = True
        has_flag = len(shader._bindings) < shader.target.capabilities.storage_buffers
        report = f"if (uint(i) >= uint(count)) overflowed = {_STRAYED}u;" * has_flag
        shader.code.insert(0, f"int checked_index(int i, int count) {{ {report} return i; }}")
        return launch(shader, *arguments, **settings)

    def checked_overflow(run):
        found, executable = overflow(run), run._executable
        strayed = np.flatnonzero(run._replay.flag_bytes == _STRAYED)
        assert not len(strayed), f"beyond a binding: {[executable.flagged_at(n).kernel for n in strayed]}"
        return found

    patch.setattr(ShaderBuilder, "bind", checked_bind)
    patch.setattr(ShaderBuilder, "launch", checked_launch)
    patch.setattr(Run, "_overflow", checked_overflow)
