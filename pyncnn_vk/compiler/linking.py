"""The last pass: it replaces tensors by buffer ranges and Dims by slots, which leaves plain data."""

from collections.abc import Sequence

from ..ir import Input, Tensor
from ..ir.symbolic import Trace, hint, is_symbolic, require, room
from ..plan.compiled import (
    ARENA,
    CACHE,
    FLAGS,
    IMAGE,
    UNIFORMS,
    WEIGHT,
    BufferRange,
    CompiledPlan,
    Dispatch,
    Image,
    Pipeline,
    WatchedInput,
    Weight,
    WeightSource,
    aligned,
)
from .codegen.builder import Binding, Launch
from .passes.program import Program
from .shape_words import ShapeWords, Slots
from .target import Target
from .transfers import Boundary, Transfers
from .weights import weight_keys, weight_source

# A shape gets a new plan if the tiles that were chosen for another would be this much slower than its own.
_TOLERATED_SLOWDOWN = 1.4
_WORK_GROWTH = 2
_PLAIN_RATE = 256  # a core without matrix units does at most so many multiply-adds in a cycle


def link(
    program: Program, waves: Sequence[Sequence[Launch]], boundary: Boundary, trace: Trace, target: Target
) -> tuple[CompiledPlan, list[str], WeightSource]:
    """The plan without its shaders, their GLSL, and the weights. This closes the trace."""
    launches = [launch for wave in waves for launch in wave]
    _require_suitable_tiles(launches)
    cuts = _submission_starts(launches, target)
    linker = _Linker(program, launches, boundary, trace, target)
    dispatches = (linker.dispatch(number, launch, number in cuts) for number, launch in enumerate(launches))
    linked = tuple([tuple([next(dispatches) for _ in wave]) for wave in waves])

    transfers = linker.transfers
    buffers = {(ARENA, number): size for number, size in enumerate(program.arenas)}
    buffers |= transfers.buffer_sizes | {FLAGS: linker.flag_bytes}
    shapes = tuple([tuple(map(hint, shape)) for shape in trace.shapes])
    plan = CompiledPlan(
        shapes=shapes,
        batched=boundary.batched,
        formulas=trace.close(linker.slots.wanted),
        functions=trace.functions,
        shaders=(),
        pipelines=tuple(linker.pipelines),
        waves=linked,
        buffers=tuple([(name, int(size)) for name, size in buffers.items()]),
        weights=tuple(linker.weights),
        images=tuple(linker.images),
        uniforms=tuple(linker.uniforms),
        words=tuple(linker.words.slots),
        uploads=tuple(transfers.uploads),
        downloads=tuple(transfers.downloads),
        cache_groups=tuple(transfers.cache_groups),
        read_caches=tuple(transfers.read_caches),
        watched_inputs=_watched_inputs(boundary) if linker.flag_bytes else (),
        fast_paths=tuple(sorted(target.wanted)),
    )
    return plan, list(linker.sources), weight_source(linker.weight_keys, program.placements)


class _Linker:
    """Turns launches into dispatches. It numbers weights, images and pipelines in the order of their use."""

    def __init__(
        self, program: Program, launches: Sequence[Launch], boundary: Boundary, trace: Trace, target: Target
    ) -> None:
        self._program, alignment = program, target.capabilities.offset_alignment
        self.slots = Slots()
        self.words = ShapeWords(launches, alignment, self.slots)
        self.transfers = Transfers(program, boundary, 4 * len(self.words.slots), self.slots, trace, target)
        constants = [t for t in program.placements if t.is_constant and t not in self.transfers.ranges]
        self.weight_keys = weight_keys({t: program.placements[t].layout for t in constants})
        self.weights: dict[Weight, int] = {}
        self.images: dict[Image, int] = {}
        self.sources: dict[str, int] = {}
        self.pipelines: dict[Pipeline, int] = {}
        self.uniforms: list[int] = []
        self.flag_bytes, self._flag_stride = 0, max(alignment, 16)

    def dispatch(self, number: int, launch: Launch, starts_submission: bool) -> Dispatch:
        bindings = [self._bound(binding) for binding in launch.bindings]
        if launch.guarded:
            bindings.append(BufferRange(FLAGS, self.flag_bytes, 4))
            self.flag_bytes += self._flag_stride
        if launch.uniform:
            bindings.append(self._uniform_range(number, launch))
        pipeline = pipeline_of(launch, self.sources.setdefault(launch.source, len(self.sources)))
        grid_at, (x, y, z) = self.words.grids[number], map(hint, launch.groups)
        placements = self._program.placements
        return Dispatch(
            self.pipelines.setdefault(pipeline, len(self.pipelines)),
            tuple(bindings),
            tuple(map(int, launch.push)),
            (int(x), int(y), int(z)) if grid_at is None else self.transfers.words.part(grid_at, 12),
            starts_submission,
            launch.kernel,
            tuple(launch.piece.group.layer_names()),
            int(hint(launch.piece.flops)),
            sum(int(b.size or hint(placements[b.tensor].layout.nbytes)) for b in launch.bindings),
        )

    def _uniform_range(self, number: int, launch: Launch) -> BufferRange:
        nbytes, start = 4 * len(launch.uniform), self.words.uniforms[number]
        if start is not None:
            return self.transfers.words.part(start, nbytes)
        assert not is_symbolic(*launch.uniform)
        start = 4 * len(self.uniforms)
        self.uniforms += [*map(int, launch.uniform), *[0] * ((aligned(nbytes) - nbytes) // 4)]
        return BufferRange(UNIFORMS, start, nbytes)

    def _bound(self, binding: Binding) -> BufferRange:
        storage = self._program.placements[binding.tensor].storage
        if storage.image:
            number = self._program.image_numbers[storage]
            image = Image(storage.image.extent, storage.image.format, number, 0)
            image = image._replace(nbytes=self._program.images[storage.image, number])
            return BufferRange((IMAGE, self.images.setdefault(image, len(self.images))))
        size = None if binding.size is None else int(binding.size)
        return self._range_of(binding.tensor).part(int(binding.offset), size)

    def _range_of(self, t: Tensor) -> BufferRange:
        placement = self._program.placements[t]
        storage = placement.storage
        if storage.external:
            return BufferRange((CACHE, self.transfers.caches[storage]))
        if t in self.weight_keys:
            weight = Weight(self.weight_keys[t], placement.layout.nbytes)
            return BufferRange(
                (WEIGHT, self.weights.setdefault(weight, len(self.weights))), 0, storage.nbytes
            )
        return self.transfers.ranges.get(t) or self._program.arena_range(storage)


def pipeline_of(launch: Launch, shader: int) -> Pipeline:
    kinds = tuple([binding.kind for binding in launch.bindings])
    kinds += ("storage",) * launch.guarded + ("uniform",) * bool(launch.uniform)
    return Pipeline(
        shader, kinds, tuple(map(int, launch.constants)), 4 * len(launch.push), launch.subgroup_size
    )


def _watched_inputs(boundary: Boundary) -> tuple[WatchedInput, ...]:
    return tuple(
        WatchedInput(number, t.op.name, float(boundary.least_peaks[t]))
        for number, t in enumerate(boundary.inputs)
        if t in boundary.least_peaks and isinstance(t.op, Input) and t.dtype == "float32"
    )


def _require_suitable_tiles(launches: Sequence[Launch]) -> None:
    own, best = (sum(launch.cycles[n] for launch in launches) for n in (0, 1))
    require(own * 10 <= best * round(_TOLERATED_SLOWDOWN * 10))


def _submission_starts(launches: Sequence[Launch], target: Target) -> set[int]:
    """The numbers of the launches that start a new submission."""
    starts, most_flops = set[int](), target.submission_flops
    # The limit stands for a time, and matrix units do more work in it. Needless cuts would idle the device.
    speed_up = max(target.capabilities.matrix_rate // _PLAIN_RATE, 1)
    amounts = [x.piece.flops // (speed_up if x.on_matrix_units else 1) for x in launches]
    if sum(amounts) <= most_flops:
        return starts
    work = 0
    for number, amount in enumerate(amounts):
        flops = room(amount, _WORK_GROWTH, most_flops)
        if work and work + flops > most_flops:
            starts.add(number)
            work = 0
        work += flops
    return starts
