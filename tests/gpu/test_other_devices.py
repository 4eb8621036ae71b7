"""Devices that are not here: the real driver, made to describe itself differently."""

import os
import sys
import warnings

import numpy as np
import pytest

from pyncnn_vk import DeviceError, Net, RuntimeNotice, gpu
from pyncnn_vk.capabilities import MatrixShape
from pyncnn_vk.gpu import api, discovery, families, glsl, import_check, instance, loader, memory, overrides
from pyncnn_vk.gpu.adapter import Adapter
from pyncnn_vk.gpu.api import ffi, struct, vk
from pyncnn_vk.gpu.heaps import CACHED, COHERENT, LOCAL, VISIBLE, Heaps, MemoryType
from pyncnn_vk.net import planner_of
from support import doubling, driver

pytestmark = pytest.mark.vulkan

NVIDIA, AMD, INTEL, QUALCOMM = 0x10DE, 0x1002, 0x8086, 0x5143
LAYERED = "VK_MSFT_layered_driver"
ALL_OPERATIONS = 0xFF
WAVE64 = {"SubgroupProperties": {"subgroupSize": 64, "supportedOperations": ALL_OPERATIONS}}
MATRIX_DEVICE = {
    "16BitStorageFeatures": {"storageBuffer16BitAccess": 1},
    "ShaderFloat16Int8Features": {"shaderFloat16": 1},
    "VulkanMemoryModelFeatures": {"vulkanMemoryModel": 1},
    "SubgroupSizeControlFeatures": {"subgroupSizeControl": 1, "computeFullSubgroups": 1},
    "SubgroupSizeControlProperties": {"requiredSubgroupSizeStages": 32, "maxComputeWorkgroupSubgroups": 16},
    "SubgroupProperties": {"subgroupSize": 32, "supportedOperations": ALL_OPERATIONS},
    "CooperativeMatrixFeaturesKHR": {"cooperativeMatrix": 1},
    "CooperativeMatrixPropertiesKHR": {"cooperativeMatrixSupportedStages": 32},
}
MOLTENVK = {"DriverProperties": {"driverID": 14}}
RDNA3 = {"ShaderIntegerDotProductProperties": {"integerDotProduct4x8BitPackedMixedSignednessAccelerated": 1}}


@pytest.fixture(autouse=True)
def no_limits(monkeypatch):
    monkeypatch.delenv("PYNCNN_VK_LIMITS", raising=False)


def listing(field, values):
    """A count-then-fill function that gives structs with these values in one field, or in all if None."""

    def function(*arguments):
        count, items = arguments[-2:]
        count[0] = len(values)
        for number, value in enumerate(values if items != ffi.NULL else []):
            for name, content in ({field: value} if field else value).items():
                setattr(items[number], name, content)
        return 0

    return function


def made_up(
    monkeypatch,
    vendor=NVIDIA,
    *,
    narrowest=32,
    kind=2,
    name="made up",
    extensions=(),
    numbers=(0, 0),
    **answers,
):
    """An adapter that advertises 16x16x16 matrices, and whose other structs are `answers` or zeros."""
    answers = MATRIX_DEVICE | answers
    answers["SubgroupSizeControlProperties"] = answers["SubgroupSizeControlProperties"] | {
        "minSubgroupSize": narrowest
    }
    half, single = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
    product = {"MSize": 16, "KSize": 16, "AType": half, "BType": half, "scope": vk.VK_SCOPE_SUBGROUP_KHR}
    shapes = [
        product | {"NSize": n, "CType": sums, "ResultType": sums}
        for n, sums in [(8, single), (32, half), (16, single)]
    ]

    class MadeUp(Adapter):
        def _query(self, head, name, extension):
            is_hidden = extension in extensions and extension not in self._extensions
            return struct(f"PhysicalDevice{name}", **({} if is_hidden else answers.get(name, {})))

    real = discovery.adapters(overrides.is_minimal())[0]
    properties = ffi.new("VkPhysicalDeviceProperties*", real.properties[0])
    properties.vendorID, properties.deviceType, properties.deviceName = vendor, kind, name.encode()
    properties.deviceID, properties.driverVersion = numbers
    with monkeypatch.context() as patch:
        offered = listing("extensionName", [name.encode() for name in extensions])
        patch.setattr(vk, "vkEnumerateDeviceExtensionProperties", offered)
        patch.setattr(instance.Instance, "function", lambda self, name: listing(None, shapes))
        return MadeUp(real.instance, real.raw, properties)


def install(monkeypatch, *adapters):
    driver.forget_devices(monkeypatch)
    monkeypatch.setattr(Adapter, "all", lambda instance: list(adapters))


@pytest.mark.parametrize(
    ("vendor", "traits", "subgroup_size"),
    [
        pytest.param(NVIDIA, {}, 32, id="nvidia"),
        pytest.param(AMD, {"narrowest": 64}, None, id="gcn"),
        pytest.param(AMD, {}, None, id="rdna2"),
        pytest.param(AMD, RDNA3 | WAVE64, 32, id="rdna3"),
        pytest.param(INTEL, {"narrowest": 8}, None, id="alchemist"),
        pytest.param(INTEL, {"narrowest": 16}, 16, id="xe2"),
        pytest.param(QUALCOMM, {"narrowest": 64}, None, id="adreno"),
        pytest.param(NVIDIA, {"SubgroupSizeControlFeatures": {}}, None, id="no full subgroups"),
        pytest.param(NVIDIA, {"SubgroupProperties": {"subgroupSize": 32}}, None, id="no shuffles"),
        pytest.param(NVIDIA, {"VulkanMemoryModelFeatures": {}}, None, id="no memory model"),
        pytest.param(NVIDIA, {"CooperativeMatrixPropertiesKHR": {}}, None, id="not in compute shaders"),
    ],
)
def test_only_real_matrix_units_are_used(monkeypatch, vendor, traits, subgroup_size):
    capabilities = made_up(monkeypatch, vendor, **traits).capabilities
    assert capabilities.fp16_arithmetic
    if subgroup_size is None:
        assert capabilities.matrix is None
    else:
        assert capabilities.matrix == MatrixShape(16, 16, 16, subgroup_size)
        assert capabilities.workgroup_threads <= 16 * subgroup_size


@pytest.mark.parametrize("limits", ["", "minimum"])
def test_the_minimum_limits_leave_a_gpu_its_cores(monkeypatch, limits):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", limits)
    cores = {"ShaderSMBuiltinsPropertiesNV": {"shaderSMCount": 132}}
    install(monkeypatch, made_up(monkeypatch, extensions=["VK_NV_shader_sm_builtins"], **cores))
    assert gpu.choose_device(None).capabilities.cores == 132


def test_fp16_arithmetic_is_avoided_on_old_adreno(monkeypatch):
    old = {"16BitStorageFeatures": {}}
    assert not made_up(monkeypatch, QUALCOMM, **old).capabilities.fp16_arithmetic
    assert made_up(monkeypatch, AMD, **old).capabilities.fp16_arithmetic


def test_one_gpu_under_two_drivers_is_listed_once_but_twins_twice(monkeypatch):
    def card(driver_id):
        ids = {"IDProperties": {"deviceUUID": [7] * 16}, "DriverProperties": {"driverID": driver_id}}
        return made_up(monkeypatch, name=f"driver {driver_id}", **ids)

    install(monkeypatch, card(1), card(3), card(1))
    assert [device.name for device in gpu.list_devices()] == ["driver 1", "driver 1"]


@pytest.mark.parametrize("wrapping", [{"DriverProperties": {"driverID": 23}}, {"extensions": [LAYERED]}])
def test_a_native_driver_wins_over_a_wrapper(monkeypatch, wrapping):
    def card(name, uuid, luid, **traits):
        ids = {"deviceUUID": [uuid] * 16, "driverUUID": [uuid] * 16, "deviceLUID": [luid] * 8}
        return made_up(monkeypatch, name=name, IDProperties=ids | {"deviceLUIDValid": luid > 0}, **traits)

    def listed(*adapters):
        install(monkeypatch, *adapters)
        return [device.name for device in gpu.list_devices()], gpu.choose_device(None).name

    monkeypatch.delenv("PYNCNN_VK_DEVICE", raising=False)
    wrapper, software = card("wrapper", 1, 5, **wrapping), card("software", 3, 0, kind=4)
    assert listed(wrapper, card("native", 2, 5)) == (["native"], "native")
    assert listed(wrapper, card("native", 2, 0)) == (["wrapper", "native"], "native")
    assert listed(software, wrapper) == (["software", "wrapper"], "wrapper")


@pytest.mark.parametrize(
    ("vendor", "traits", "family"),
    [
        (NVIDIA, {}, families.GEFORCE),
        (AMD, {"narrowest": 64}, families.GCN),
        (AMD, {"narrowest": 0}, families.GCN),
        (AMD, {"narrowest": 32}, families.RDNA),
        (AMD, MOLTENVK | {"narrowest": 32, "numbers": (0x67DF, 10402)}, families.GCN),  # Radeon Pro 580
        (AMD, MOLTENVK | {"narrowest": 64, "numbers": (0x73FF, 10200)}, families.RDNA),  # RX 6600
        (0x13B5, {}, families.MALI),
        (0x10005, {"name": "Apple M1 (G13G B1)"}, families.AGX),
        (0x4D4F4351, {"name": "Qualcomm(R) Adreno(TM) X1-85 GPU"}, families.ADRENO),
        (0x1234, {}, families.UNKNOWN),
    ],
)
def test_budgets_follow_the_family(monkeypatch, vendor, traits, family):
    capabilities = made_up(monkeypatch, vendor, kind=1, **traits).capabilities
    assert capabilities.cores == family.integrated_cores
    for budget in ("core_registers", "tile_registers", "core_submission_flops"):
        assert getattr(capabilities, budget) == getattr(family, budget)


@pytest.mark.parametrize(
    ("vendor", "queues", "chosen"),
    [(NVIDIA, [7, 4, 6], 0), (AMD, [7, 4, 6], 2), (INTEL, [7, 4], 0), (NVIDIA, [4, 6], 1), (AMD, [5, 4], -1)],
)
def test_only_nvidia_computes_on_the_graphics_queue_if_there_is_another(monkeypatch, vendor, queues, chosen):
    discovery.adapters(overrides.is_minimal())  # the real ones keep their queues
    monkeypatch.setattr(vk, "vkGetPhysicalDeviceQueueFamilyProperties", listing("queueFlags", queues))
    assert made_up(monkeypatch, vendor).queue_family == chosen


def test_moltenvks_budget_counts_only_for_the_gpus_own_memory(monkeypatch):
    budget = {"MemoryBudgetPropertiesEXT": {"heapBudget": [900, 700], "heapUsage": [100, 100]}}
    heaps = Heaps([1 << 30] * 2, [MemoryType(0, LOCAL, 0), MemoryType(1, VISIBLE, 1)], unified=False)
    for traits, expected in (({}, [800, 600]), (MOLTENVK, [800, None])):
        adapter = made_up(monkeypatch, AMD, **budget, **traits)
        adapter.heaps = heaps
        assert [adapter.heap_budget(heap) for heap in (0, 1)] == expected


@pytest.mark.parametrize("limits", ["", "minimum"])
@pytest.mark.parametrize(
    ("traits", "version", "expected"),
    [({}, 10211, (False, False)), (MOLTENVK, 10211, (True, True)), (MOLTENVK, 10300, (True, False))],
)
def test_the_compiler_is_told_of_metal(monkeypatch, limits, traits, version, expected):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", limits)
    install(monkeypatch, made_up(monkeypatch, families.APPLE, numbers=(0, version), **traits))
    capabilities = gpu.list_devices()[0].capabilities
    assert (capabilities.metal, capabilities.needs_literal_sizes) == expected


def test_moltenvk_is_never_asked_to_import_memory(monkeypatch):
    def importable(physical, wanted, answer):
        answer.externalMemoryProperties.externalMemoryFeatures = vk.VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT

    monkeypatch.setattr(vk, "vkGetPhysicalDeviceExternalBufferProperties", importable)
    importing = {
        "extensions": ["VK_EXT_external_memory_host"],
        "ExternalMemoryHostPropertiesEXT": {"minImportedHostPointerAlignment": 4096},
    }
    assert made_up(monkeypatch, **importing).import_alignment == 4096
    assert made_up(monkeypatch, DriverProperties={"driverID": 14}, **importing).import_alignment == 0


def test_a_driver_that_refuses_the_first_import_is_not_asked_again(monkeypatch):
    tries = []

    def allocate(real, device, info, *rest):
        if info.pNext == ffi.NULL:
            return real(device, info, *rest)
        tries.append(info.allocationSize)
        return vk.VK_ERROR_INVALID_EXTERNAL_HANDLE

    driver.forget_devices(monkeypatch)
    driver.wrap(monkeypatch, "vkAllocateMemory", allocate)
    net = doubling.load()
    kept = [doubling.check(net, doubling.POOLED, seed) for seed in range(3)]
    assert len(tries) == gpu.choose_device(None).host_import < len(kept)


def test_imports_that_lose_what_is_written_are_switched_off(monkeypatch):
    def import_a_copy(context, array):
        block = np.zeros(2 * array.size, np.uint8)
        return memory.import_buffer(context, block[-block.ctypes.data % array.size :][: array.size])

    driver.forget_devices(monkeypatch)
    monkeypatch.setattr(import_check, "import_buffer", import_a_copy)
    monkeypatch.setattr(gpu.device, "import_buffer", import_a_copy)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(2):
            doubling.check(doubling.load(), doubling.POOLED, seed)
    notices = [notice for notice in caught if "Imported host memory" in str(notice.message)]
    assert len(notices) == gpu.choose_device(None).host_import


def test_hardware_is_preferred_unless_the_environment_says_otherwise(monkeypatch):
    kinds = {"llvmpipe": 4, "Iris": 1, "Radeon": 2}
    install(monkeypatch, *(made_up(monkeypatch, kind=kind, name=name) for name, kind in kinds.items()))
    for value, name in [("", "Radeon"), ("auto", "Radeon"), ("vulkan", "Radeon"), ("0", "llvmpipe")]:
        monkeypatch.setenv("PYNCNN_VK_DEVICE", value)
        assert gpu.choose_device(None).name == name
    monkeypatch.setenv("PYNCNN_VK_DEVICE", " iris ")
    assert (gpu.choose_device(None).name, gpu.choose_device(2).name) == ("Iris", "Radeon")


@pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice")
def test_the_environment_chooses_for_auto_and_vulkan_only(monkeypatch):
    def chosen(device):
        return Net.load(doubling.PARAM, doubling.WEIGHTS, device=device).device

    first = gpu.list_devices()[0].name
    monkeypatch.setenv("PYNCNN_VK_DEVICE", "0")
    assert [chosen("auto"), chosen("vulkan"), chosen("cpu")] == [first, first, "cpu"]
    monkeypatch.setenv("PYNCNN_VK_DEVICE", "cpu")
    assert [chosen("auto"), chosen(0)] == ["cpu", first]
    for value, device in [("99", "auto"), ("no such", "vulkan"), ("cpu", "vulkan")]:
        monkeypatch.setenv("PYNCNN_VK_DEVICE", value)
        with pytest.raises(DeviceError, match=f"^PYNCNN_VK_DEVICE: There is no Vulkan device '{value}'"):
            chosen(device)


def names(array, count):
    return [api.text(array[number]) for number in range(count)]


@pytest.mark.parametrize("offered", [[], ["VK_KHR_portability_enumeration"]])
def test_moltenvk_is_asked_for_where_the_loader_would_hide_it(monkeypatch, offered):
    asked = []

    def create(info, callbacks, out):
        asked.append((info.flags, names(info.ppEnabledExtensionNames, info.enabledExtensionCount)))
        return vk.VK_ERROR_INCOMPATIBLE_DRIVER

    extensions = listing("extensionName", [name.encode() for name in offered])
    monkeypatch.setattr(vk, "vkEnumerateInstanceExtensionProperties", extensions)
    monkeypatch.setattr(vk, "vkCreateInstance", create)
    monkeypatch.delenv("PYNCNN_VK_VALIDATE", raising=False)  # it would ask for one more extension
    with pytest.raises(DeviceError, match="No Vulkan driver works"):
        instance._create.__wrapped__(minimal=False)
    assert asked == [(len(offered), offered)]  # the flag is bit 0


def test_metals_fast_math_is_off_before_any_driver_is_loaded(monkeypatch):
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os, "environ", {})
        patch.setattr(loader, "_candidates", lambda: seen.append(dict(os.environ)) or [])
        with pytest.raises(DeviceError, match="not installed"):
            loader.load()
    assert seen == [{"MVK_CONFIG_FAST_MATH_ENABLED": "0"}]


def test_a_portability_device_is_opened_as_one_and_keeps_buffer_slots_free(monkeypatch):
    adapter = made_up(monkeypatch, extensions=["VK_KHR_portability_subset"])
    assert adapter.requirements(adapter.capabilities, False)[0] == ["VK_KHR_portability_subset"]
    assert adapter.capabilities.storage_buffers <= 31 - 2


def test_a_loader_of_vulkan_1_0_is_named(monkeypatch):
    monkeypatch.setattr(vk, "vkGetInstanceProcAddr", lambda instance, name: ffi.NULL)
    with pytest.raises(DeviceError, match=r"only supports Vulkan 1\.0"):
        instance._create.__wrapped__(minimal=False)


def test_the_minimum_is_vulkan_1_1_with_nothing_enabled(monkeypatch):
    created = []

    def create(real, physical, info, *rest):
        extensions = names(info.ppEnabledExtensionNames, info.enabledExtensionCount)
        created.append((set(extensions) - {"VK_KHR_portability_subset"}, info.pNext, info.pEnabledFeatures))
        return real(physical, info, *rest)

    driver.forget_devices(monkeypatch)
    driver.wrap(monkeypatch, "vkCreateDevice", create)
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "minimum")
    net = doubling.load()
    doubling.check(net, doubling.POOLED)
    device = planner_of(net).backend.device
    assert created == [(set(), ffi.NULL, ffi.NULL)]
    assert device._context.adapter.instance.version == instance.VULKAN_1_1
    assert (device.info.api_version, device.info.host_import) == ("1.1.0", False)


def test_memory_types_of_a_discrete_card():
    flags = [
        0,
        LOCAL,
        VISIBLE | COHERENT,
        VISIBLE | COHERENT | CACHED,
        LOCAL | VISIBLE | COHERENT,
        LOCAL | 64,
    ]
    types = [MemoryType(number, bits, 0 if bits & LOCAL else 1) for number, bits in enumerate(flags)]
    heaps = Heaps([8 << 30, 16 << 30], types, unified=False)
    suited = [heaps.suited(kind) for kind in ("device", "upload", "readback")]
    assert suited == [[types[1]], [types[3]], [types[3]]]
    assert heaps.suited("input") == [types[4]]
    small_bar = Heaps([*heaps.sizes, 246 << 20], [*types[:4], types[4]._replace(heap=2)], unified=False)
    assert small_bar.suited("input") == []
    assert heaps.suited("upload", 0b10111) == [types[2]]
    assert heaps.suited("imported", 0b00011) == heaps.suited("device", 0b100000) == []


@pytest.mark.parametrize(
    "memory", ["DISCRETE", "RESIZABLE_BAR", "UNIFIED_INCOHERENT", "UNIFIED_UNCACHED", "SMALL_CARVE_OUT"]
)
def test_every_kind_of_memory_gives_right_results(monkeypatch, memory):
    driver.pretend_memory(monkeypatch, *getattr(driver, memory))
    net = doubling.load("fp16-packed")
    for seed, shape in enumerate([doubling.SMALL, doubling.POOLED] * 2):
        doubling.check(net, shape, seed)
    # Overflow is reported through memory that both sides write.
    chain = b"7767517\n3 3\nInput in 0 1 x\nPooling a 1 1 x p 0=1 1=2\nPooling b 1 1 p y 1=2"
    net = Net.load(chain, device="vulkan", precision="fp16-packed")
    with pytest.warns(RuntimeNotice, match="overflows"):
        net.run(np.full((4, 4, 4), 1e6))
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeNotice)
        assert (net.extract("y", np.ones((4, 4, 4))) == 1).all()


@pytest.mark.parametrize(
    ("vendor", "can_keep", "asks"), [(INTEL, 1, True), (INTEL, 0, False), (NVIDIA, 1, False)]
)
def test_intel_multiplies_packed_halves_only_if_it_can_be_asked_to_keep_subnormals(
    monkeypatch, vendor, can_keep, asks
):
    controls = {"shaderDenormPreserveFloat16": can_keep, "denormBehaviorIndependence": 1}
    adapter = made_up(
        monkeypatch, vendor, FloatControlsProperties=controls, ShaderFloat16Int8Features={"shaderFloat16": 1}
    )
    assert adapter.asks_for_subnormals == asks
    assert adapter.capabilities.fp16_doubled == (asks or vendor == NVIDIA)


def test_a_shader_that_keeps_subnormals_says_so_in_the_right_places():
    code = gpu.compile_glsl("#version 450\nvoid main() {}")
    plain, asking = (
        [list(words) for _, words in glsl.instructions(x)] for x in (code, glsl.keeping_half_subnormals(code))
    )
    capability, extension, mode = added = [words for words in asking if words not in plain]
    (entry,) = (words for words in plain if words[0] & 0xFFFF == 15)
    assert [words for words in asking if words not in added] == plain
    assert asking[1:3] == [capability, extension] and asking[asking.index(entry) + 1] == mode
    assert (capability[1:], mode[1:]) == ([4464], [entry[2], 4459, 16])
