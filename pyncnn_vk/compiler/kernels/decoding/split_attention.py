"""Attention for one query or a few. Workgroups split the keys, and the result's reader merges their parts.

Keys and values are read where they lie. Each query head has workgroups of its own, and the shares follow
from the number of keys, so the bits depend neither on how heads are grouped nor on a cache's memory.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .... import ir
from ....capabilities import Capabilities
from ....integers import ceil_div, round_up
from ....ir import Array, Box, DType, Shape, Tensor
from ....ir.symbolic import computed, fixed, larger
from ....plan.plain_data import host_function
from ...codegen.accessors import Accessors, reader
from ...codegen.addressing import Position
from ...codegen.builder import Launch, ShaderBuilder
from ...codegen.index_space import Space, bucket
from ...passes.side_results import AppendsToCaches
from ...target import Target
from ..chooser import candidate
from ..launching import launcher

_COST = 0.02
_MOST_QUERIES, _KEYS_PER_QUERY = 8, 16  # with more than one query, there must be so many keys for each
_MOST_FEATURES = 512
_MOST_KEYS = 1 << 17
_MOST_SPLITS = 8
_FEWEST_KEYS = 64  # in each split but the last
_THREADS, _FEWEST_VALUE_THREADS = 512, 16
_QUADS = 8  # an invocation has so many quads of keys in flight, and as many of values


def _record(features: int) -> int:
    """The length of a split's record: its weighted sum of values, then a quad with top score and weight."""
    return round_up(features, 4) + 4


def _split_keys(keys: int, splits: int) -> int:
    return larger(ceil_div(keys, splits), _FEWEST_KEYS)


@dataclass(frozen=True)
class AttentionSplits(AppendsToCaches):
    """An Attention, split by its keys. A query's row of the result has a record for each split and head."""

    scale: float
    splits: int
    stores_wide = True

    def shape(self, *shapes: Shape) -> Shape:
        n, heads, queries, features = ir.Attention(self.scale).shape(*shapes)
        return n, 1, queries, self.splits * heads * _record(features)

    def dtype(self, *dtypes: DType) -> DType:
        return "float32"

    def evaluate(self, *arrays: Array) -> Array:
        raise TypeError("only a device splits the keys; evaluate the Attention")

    def flops(self, t: Tensor) -> int:
        q, k, v = t.inputs[:3]
        return 2 * t.shape[0] * math.prod(q.shape[1:3]) * k.shape[2] * (q.shape[3] + v.shape[3])

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 3

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [ir.with_span(ir.whole_box(x.shape), 0, box[0]) for x in t.inputs]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return [1, None, None, None]

    def rereads(self, t: Tensor, cores: int) -> int:
        return 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs[3:]  # a mask may hold numbers beyond fp16


@dataclass(frozen=True)
class MergedSplits(ir.Pointwise):
    """The Attention's result, from the records of the first `used` splits."""

    heads: int
    features: int
    splits: int
    used: int

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0][0], self.heads, shapes[0][2], self.features

    def dtype(self, *dtypes: DType) -> DType:
        return "float32"

    def evaluate(self, *arrays: Array) -> Array:
        raise TypeError("only a device splits the keys; evaluate the Attention")

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * self.splits

    def result_axis(self, t: Tensor, axis: int) -> int | None:
        return axis if axis == 3 else None

    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        return self.result_axis(t, axis)

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def loads(self, t: Tensor) -> int:
        return 2 * self.splits if t.shape[0] * t.shape[2] > 1 else 1  # one row is not worth a dispatch

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [(box[0], (0, 0), box[2], (0, t.inputs[0].shape[3] - 1))]

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs


def _few_queries(attention: Tensor, target: Target) -> float | None:
    q, k, v = attention.inputs[:3]
    (n, heads, queries, _), keys = attention.shape, k.shape[2]
    if queries != 1 and (keys < _KEYS_PER_QUERY * queries or queries > _MOST_QUERIES):
        return None
    features = max(q.shape[3], v.shape[3])
    if len(attention.inputs) > target.read_budget or features > _MOST_FEATURES or keys > _MOST_KEYS:
        return None
    # The size counts the queries' heads, so that the choice does not depend on how the keys are stored.
    return _COST if 4 * n * heads * (keys + _MOST_SPLITS) * _record(features) <= target.binding_room else None


@host_function
def _splits_for(rows: int, cores: int) -> int:
    """Aims at one workgroup for each core, as more would only add to the merge."""
    return max(min((cores + rows // 2) // rows, _MOST_SPLITS), 1)


@candidate("attention-splits", ir.Attention, cost=_few_queries, optional=True)
def in_splits(attention: Tensor, target: Target) -> Tensor:
    assert isinstance(attention.op, ir.Attention)
    (_, heads, _, features), keys = attention.shape, attention.inputs[1].shape[2]
    splits = fixed(computed(_splits_for, heads, target.capabilities.cores))
    records = ir.apply(AttentionSplits(attention.op.scale, splits), *attention.inputs)
    return ir.apply(MergedSplits(heads, features, splits, ceil_div(keys, _split_keys(keys, splits))), records)


class Share(NamedTuple):
    """How a workgroup shares out its keys; see the header of shaders/attention_splits.comp."""

    threads: int
    block: int
    key_threads: int  # the invocations that share a key
    value_threads: int  # the invocations that share a value, one for each quad


def share_for(features: int, capabilities: Capabilities) -> Share:
    threads = min(_THREADS, capabilities.workgroup_threads, capabilities.shared_bytes // 64)
    threads = 128 if capabilities.software else 1 << threads.bit_length() - 1
    value_threads = max(bucket(ceil_div(features, 4)), _FEWEST_VALUE_THREADS)
    return Share(threads, threads * _QUADS // value_threads, value_threads // _QUADS, value_threads)


@launcher(AttentionSplits)
def attention_splits(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    op, (q, k, v, *mask) = anchor.op, anchor.inputs
    assert isinstance(op, AttentionSplits)
    # Halves stay packed until they are used, which leaves registers for more loads.
    halves = all(x in shader.placements and shader.placements[x].layout.element == "f16" for x in (k, v))
    accessors.define_load("load_query", q, 3)
    accessors.define_load("load_key", k, 3, packed=halves)
    accessors.define_load("load_value", v, 3, packed=halves)
    if mask:
        accessors.define_load("load_mask", mask[0], None)
    appended = shader.piece.group.appended
    for name, token in zip(("key", "value"), appended, strict=False):
        accessors.define_load(f"compute_{name}", token, 3)
        accessors.define_store(f"append_{name}", token, 3)
    accessors.define_number("scale", op.scale)
    (_, heads, queries, _), keys, space = q.shape, k.shape[2], Space(shader, anchor.shape)
    for name, value in (
        ("first_item", space.box[0][0]),
        ("heads", heads),
        ("group", heads // k.shape[1]),
        ("queries", queries),
        ("keys", keys),
        ("splits", op.splits),
        ("split_keys", _split_keys(keys, op.splits)),
    ):
        shader.parameter(value, name)
    key_features, value_features = fixed(k.shape[3]), fixed(v.shape[3])
    share = share_for(max(key_features, value_features), shader.target.capabilities)
    return shader.launch(
        "attention_splits.comp",
        share.threads,
        space.length(0) * queries * op.splits * heads,
        share=share,
        key_features=key_features,
        value_features=value_features,
        record=_record(value_features),
        halves=halves,
        masked=bool(mask),
        appends=bool(appended),
    )


@reader(MergedSplits)
def read_merged(
    code: Accessors, t: Tensor, op: MergedSplits, axis: int | None, position: Position
) -> list[str]:
    (records,), (item, head, query, feature) = t.inputs, position
    record, used = _record(fixed(op.features)), code.shader.parameter(op.used)
    start = f"(min(s, {used} - 1) * {code.extent(t, 1)} + {head}) * {record}"
    part = code.call(records, axis, [item, "0", query, f"{start} + {feature}"])
    totals = code.call(records, 3, [item, "0", query, f"{start} + {record - 4}"])
    each_split = f"[[unroll]] for (int s = 0; s < {op.splits}; s++)"
    return [
        f"vec4 parts[{op.splits}], sum = vec4(0);",
        f"vec2 totals[{op.splits}];",
        "float largest = LOWEST, weight = 0;",
        f"{each_split} {{ parts[s] = {part}; totals[s] = {totals}.xy; }}",
        f"{each_split} largest = max(largest, totals[s].x);",
        f"{each_split} {{",
        f"    float factor = s < {used} ? exp(totals[s].x - largest) : 0;",
        "    sum = fma(parts[s], vec4(factor), sum);",
        "    weight = fma(totals[s].y, factor, weight);",
        "}",
        "return sum / weight;",
    ]
