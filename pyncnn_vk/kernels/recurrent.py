"""The kernel of RNN, GRU and LSTM: one workgroup takes a sequence from end to end."""

from .. import ir
from ..compiler.sequences import THREADS
from .codegen.accessors import Accessors
from .codegen.builder import Kind, Launch, Source
from .codegen.index_space import Space, bucket

_MOST_THREADS = 1024


def recurrent(source: Source, accessors: Accessors) -> Launch:
    head, capabilities = source.piece.group.domain, source.target.capabilities
    assert isinstance(head.op, ir.Recurrent)
    for name, operand in zip(("drive", "weight", "table"), head.inputs, strict=True):
        accessors.define_load(name, operand, 3)
    width = head.shape[3]
    spare = capabilities.shared_bytes // 16 - 3 * width // 4
    threads = min(max(bucket(width) * 4, THREADS), _MOST_THREADS, capabilities.workgroup_threads, spare)
    threads = 1 << threads.bit_length() - 1
    space = Space(source, head.shape)
    source.features.add("math")
    source.parameter(max(threads // bucket(width // 4), 1), "team", Kind.FIXED)
    source.parameter(space.box[0][0], "first_item", Kind.DATA)
    source.parameter(head.shape[1], "steps")
    quantized = head.inputs[1].dtype == "int8"
    gates = ir.GATES[head.op.cell]
    return source.launch(
        "recurrent.comp", threads, space.length(0), op=head.op, gates=gates, width=width, quantized=quantized
    )
