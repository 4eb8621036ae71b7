"""What a device can do, as plain data: `gpu` fills it in, the compiler and the kernels read it."""

from dataclasses import dataclass

# The figures of Capabilities that describe a GPU's size and speed. Vulkan guarantees no minimum for them.
BUDGETS = ("cores", "core_registers", "tile_registers", "core_submission_flops", "matrix_rate")


@dataclass(frozen=True)
class MatrixShape:
    """A subgroup-scope cooperative matrix product with sums of 32 bits."""

    m: int
    n: int
    k: int
    subgroup_size: int


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features. The defaults are what Vulkan 1.1 guarantees.

    The defaults of the BUDGETS are those of a mid-sized NVIDIA card.
    """

    shared_bytes: int = 16384
    workgroup_threads: int = 128  # along x, the only axis that kernels use
    workgroup_count: int = 65535  # along each axis
    storage_buffers: int = 4
    storage_images: int = 4
    push_constant_bytes: int = 128
    binding_bytes: int = 1 << 27
    allocation_bytes: int = 1 << 30  # the most in one buffer, and in one allocation
    offset_alignment: int = 256  # bindings of buffers start at multiples of this
    image_extent: int = 256  # the most along each axis of a 3-D image
    byte_storage: bool = False  # a shader can store single bytes
    fp16_storage: bool = False
    fp16_arithmetic: bool = False
    fp16_doubled: bool = False  # fp16 arithmetic is twice as fast as fp32
    int8_dot: bool = False  # accelerated signed packed 4x8 dot product
    matrix: MatrixShape | None = None  # for fp16
    int8_matrix: MatrixShape | None = None
    half_sums: bool = False  # `matrix` also works with fp16 sums, which then take half the registers
    half_sums_doubled: bool = False  # `matrix` is twice as fast with fp16 sums
    matrix_rate: int = 256  # the multiply-adds of a core's matrix units in one cycle, with fp32 sums
    cores: int = 32  # multiprocessors or compute units; a guess where the driver does not say
    core_registers: int = 65536  # the 32-bit registers that a core's threads share
    tile_registers: int = 1024  # the most that a thread's tile may need, were no operand to stay packed
    core_submission_flops: int = 2 * 10**9  # a core's work in one submission, well within any watchdog's time
    rounds_halves: bool = False  # conversions to fp16 are known to round to the nearest
    fuses_fma: bool = False  # a shader's fma is known to round only once
    defers_loads: bool = False  # its compiler puts a load off until its use, unless a branch is in between
    texel_reads: bool = False  # reading through texel buffers is much the faster way
    direct_inputs: bool = False  # the host can write all of the device's memory, as with a resizable BAR
    software: bool = False  # the driver runs on the CPU
    metal: bool = False  # the driver translates shaders to Metal
    needs_literal_sizes: bool = False  # the driver cannot size an array by a specialisation constant
