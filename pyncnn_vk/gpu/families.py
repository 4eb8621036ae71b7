"""What Vulkan does not say about a family of GPUs: registers, cores, and the work that a watchdog allows."""

import re
from dataclasses import dataclass

AMD, APPLE, ARM, BROADCOM = 0x1002, 0x106B, 0x13B5, 0x14E4
INTEL, NVIDIA, QUALCOMM, SAMSUNG = 0x8086, 0x10DE, 0x5143, 0x144D


@dataclass(frozen=True)
class Family:
    """See `Capabilities`. The cores are those of a small member, for drivers that do not count them."""

    name: str
    core_registers: int
    tile_registers: int
    core_submission_flops: int
    integrated_cores: int
    discrete_cores: int


_MEGA = 10**6
# Windows resets a GPU after 2 s, and Linux's drivers for Mali, Adreno and VideoCore after about 0.5 s. The
# work in a submission is a small part of what a family's slowest members can do in that time.
# AMD's tile registers were measured with RADV; the other families' are estimates. NVIDIA's figure sets
# no limit, as the costs of tiles were fitted there, spills included.
GEFORCE = Family("NVIDIA", 65536, 1024, 2000 * _MEGA, 8, 32)
GCN = Family("AMD GCN", 65536, 128, 500 * _MEGA, 8, 32)  # with more, a SIMD holds only one wave
RDNA = Family("AMD RDNA", 65536, 232, 2000 * _MEGA, 8, 32)
XE = Family("Intel", 57344, 128, 1000 * _MEGA, 4, 16)
AGX = Family("Apple", 53248, 128, 2000 * _MEGA, 8, 8)
ADRENO = Family("Adreno", 32768, 96, 250 * _MEGA, 2, 2)
MALI = Family("Mali", 16384, 64, 125 * _MEGA, 2, 2)
VIDEOCORE = Family("VideoCore", 16384, 64, 50 * _MEGA, 1, 1)
SOFTWARE = Family("software", 65536, 1024, 2000 * _MEGA, 1, 1)
UNKNOWN = Family("unknown", 16384, 64, 125 * _MEGA, 2, 8)

# These multiply pairs of halves at the rate of single floats, and can keep subnormal products.
WITH_DOUBLED_FP16 = (GEFORCE, RDNA, XE)

_BY_VENDOR = {
    NVIDIA: GEFORCE,
    INTEL: XE,
    APPLE: AGX,
    QUALCOMM: ADRENO,
    ARM: MALI,
    BROADCOM: VIDEOCORE,
    SAMSUNG: RDNA,  # Xclipse
}
# Asahi's driver gives Mesa's vendor number, and Windows an Adreno's ACPI one.
_BY_NAME = {"Apple": AGX, "Adreno": ADRENO}


# A core's multiply-adds of fp16 in one cycle, with fp32 sums, from the makers' peak figures. The H100's is
# what Vulkan was measured to reach. A GeForce has the matrix units of its workstation twin, but runs such
# sums at half their rate. AMD's is that of RDNA3.
_NVIDIA_MATRIX_RATES = {r"GeForce": 256, r"\b(G?H|G?B)[128]00": 1536, r"\bA(100|800|30)\b": 1024, r"": 512}
_MATRIX_RATES = {RDNA: 256, XE: 1024, SOFTWARE: 1536}
_OTHERS_MATRIX_RATE = 128
# On these, fp16 sums take half the registers. RDNA3 gives each a whole register, and gains nothing by them.
WITH_PACKED_SUMS = (GEFORCE, SOFTWARE)


def matrix_rate(family: Family, name: str) -> int:
    """The `matrix_rate` of Capabilities, for the GPU of that name."""
    if family == GEFORCE:
        return next(rate for pattern, rate in _NVIDIA_MATRIX_RATES.items() if re.search(pattern, name))
    return _MATRIX_RATES.get(family, _OTHERS_MATRIX_RATE)


def doubles_half_sums(name: str) -> bool:
    """Whether the GPU's matrix units are twice as fast with fp16 sums."""
    return "GeForce" in name


def family_of(vendor: int, name: str, narrowest_subgroup: int) -> Family:
    """The family of a GPU. `narrowest_subgroup` is 0 if the driver does not say."""
    if vendor == AMD:  # waves of 32 came with RDNA
        return RDNA if narrowest_subgroup == 32 else GCN
    return _BY_VENDOR.get(vendor) or next((_BY_NAME[word] for word in _BY_NAME if word in name), UNKNOWN)
