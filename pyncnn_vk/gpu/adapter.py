"""What a physical device offers, and which of it to enable."""

import os
from typing import Any

from ..capabilities import Capabilities, MatrixShape
from . import families
from .api import chain, enumerated, ffi, struct, text, vk
from .families import AMD, INTEL, NVIDIA, QUALCOMM
from .heaps import Heaps
from .instance import VULKAN_1_1, VULKAN_1_2, VULKAN_1_3, Instance

_FLOAT16 = "VK_KHR_shader_float16_int8"
_BYTES = "VK_KHR_8bit_storage"
_DOT = "VK_KHR_shader_integer_dot_product"
_MATRIX = "VK_KHR_cooperative_matrix"
_MEMORY_MODEL = "VK_KHR_vulkan_memory_model"
_SIZE_CONTROL = "VK_EXT_subgroup_size_control"
_MAINTENANCE4 = "VK_KHR_maintenance4"
_DRIVER = "VK_KHR_driver_properties"
_NVIDIA_CORES = "VK_NV_shader_sm_builtins"
_AMD_CORES = "VK_AMD_shader_core_properties"
_ARM_CORES = "VK_ARM_shader_core_builtins"
_LAYERED = "VK_MSFT_layered_driver"
_HOST_IMPORT = "VK_EXT_external_memory_host"
_BUDGET = "VK_EXT_memory_budget"
_ROBUSTNESS = "VK_EXT_pipeline_robustness"
_FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
_PORTABILITY = "VK_KHR_portability_subset"
_CORE_SINCE = {
    _FLOAT16: VULKAN_1_2,
    _BYTES: VULKAN_1_2,
    _MEMORY_MODEL: VULKAN_1_2,
    _DRIVER: VULKAN_1_2,
    _FLOAT_CONTROLS: VULKAN_1_2,
    _DOT: VULKAN_1_3,
    _SIZE_CONTROL: VULKAN_1_3,
    _MAINTENANCE4: VULKAN_1_3,
}
_KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "software"}  # by VkPhysicalDeviceType
_MOLTENVK, _VENUS, _DOZEN = 14, 22, 23  # values of VkDriverId
_MOLTENVK_1_3 = 10_300  # the driverVersion of MoltenVK 1.3
_FIRST_NAVI = 0x7310  # the PCI number of the first RDNA chip; the GCN chips in Macs have lower ones
_MOST_BINDINGS = 32
_MOST_PORTABLE_BUFFERS = 24  # Metal has 31 slots, which uniforms and push constants share
_MOST_BYTES = 2**32 - 2**16  # shaders address with 32 bits; a round figure survives alignment


class Adapter:
    """A physical device of Vulkan 1.1 or later. The structs of extensions that it lacks read as zeros."""

    def __init__(self, instance: Instance, raw: Any, properties: Any) -> None:
        self.instance = instance
        self.raw = raw
        self.properties = properties
        self.name = text(properties.deviceName)
        self.kind = _KINDS.get(properties.deviceType, "other")
        self._version = min(instance.version, properties.apiVersion)
        offered = enumerated(vk.vkEnumerateDeviceExtensionProperties, "ExtensionProperties", raw, ffi.NULL)
        self._extensions = {text(extension.extensionName) for extension in offered}
        layered = _LAYERED in self._extensions
        if instance.minimal:  # portability must be enabled where it is offered; the others only describe
            self._extensions &= {_PORTABILITY, _DRIVER, _NVIDIA_CORES, _AMD_CORES, _ARM_CORES}

        self._ids = self._property("IDProperties")
        self._driver = self._property("DriverProperties", _DRIVER)
        # A wrapper passes the work on to another driver: Direct3D 12's, or that of a virtual machine's host.
        self.is_wrapper = layered or self._driver.driverID in (_DOZEN, _VENUS)
        self._is_metal = self._driver.driverID == _MOLTENVK
        self._sizes = self._property("SubgroupSizeControlProperties", _SIZE_CONTROL)
        self._dots = self._property("ShaderIntegerDotProductProperties", _DOT)
        self._storage16 = self._feature("16BitStorageFeatures")
        self._memory_model = self._feature("VulkanMemoryModelFeatures", _MEMORY_MODEL)
        control = self._feature("SubgroupSizeControlFeatures", _SIZE_CONTROL)
        self.controls_subgroups = bool(
            control.subgroupSizeControl
            and control.computeFullSubgroups
            and self._sizes.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        )
        # NVIDIA's driver checks every load's bounds unless a pipeline says not to, which slows products.
        self.checks_unasked = properties.vendorID == NVIDIA and bool(
            self._feature("PipelineRobustnessFeaturesEXT", _ROBUSTNESS).pipelineRobustness
        )
        # Mesa's driver for Intel flushes fp16's subnormals to zero unless a shader asks it to keep them.
        controls = self._property("FloatControlsProperties", _FLOAT_CONTROLS)
        self.asks_for_subnormals = (
            properties.vendorID == INTEL
            and bool(controls.shaderDenormPreserveFloat16)
            and controls.denormBehaviorIndependence != vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        )
        self.import_alignment = self._import_alignment()
        memory = struct("PhysicalDeviceMemoryProperties")
        vk.vkGetPhysicalDeviceMemoryProperties(raw, memory)
        self.heaps = Heaps.of(memory, unified=self.kind in ("integrated", "software"))
        self.queue_family, self.timestamp_bits = self._queue_family()
        self.family = (
            families.SOFTWARE
            if self.kind == "software"
            else families.family_of(properties.vendorID, self.name, self._narrowest_wave())
        )
        self.capabilities = self._capabilities()

    @classmethod
    def all(cls, instance: Instance) -> list["Adapter"]:
        """The physical devices that can run this package's shaders."""
        adapters = []
        for pointer in enumerated(vk.vkEnumeratePhysicalDevices, "PhysicalDevice", instance.raw):
            properties = struct("PhysicalDeviceProperties")
            vk.vkGetPhysicalDeviceProperties(pointer[0], properties)
            if properties.apiVersion >= VULKAN_1_1:
                adapters.append(cls(instance, pointer[0], properties))
        return [adapter for adapter in adapters if adapter.queue_family >= 0]

    @property
    def uuid(self) -> str:
        return bytes(self._ids.deviceUUID).hex()

    def duplicates(self, other: "Adapter") -> bool:
        """Whether this is the same GPU under another driver. One driver may give two GPUs one UUID."""
        drivers = {(bytes(a._ids.driverUUID), a._driver.driverID) for a in (self, other)}
        return len(drivers) == 2 and not self._identifiers().isdisjoint(other._identifiers())

    def _identifiers(self) -> set[bytes]:
        """A wrapper makes up a UUID of its own, but on Windows all drivers give a GPU the same LUID."""
        luid = bytes(self._ids.deviceLUID) if self._ids.deviceLUIDValid else b""
        return {identifier for identifier in (bytes(self._ids.deviceUUID), luid) if any(identifier)}

    @property
    def driver(self) -> str:
        described = f"{text(self._driver.driverName)} {text(self._driver.driverInfo)}".strip()
        return described or f"{self.properties.driverVersion:#x}"

    def heap_budget(self, heap: int) -> int | None:
        """Bytes that this process can still allocate from `heap`, if the driver says."""
        # MoltenVK's budget for the system's memory leaves out all the caches that macOS would give up.
        if self._is_metal and heap not in self.heaps.for_device:
            return None
        budget = self._query("MemoryProperties2", "MemoryBudgetPropertiesEXT", _BUDGET)
        return max(0, budget.heapBudget[heap] - budget.heapUsage[heap]) if budget.heapBudget[heap] else None

    def requirements(self, capabilities: Capabilities, host_import: bool) -> tuple[list[str], list[Any]]:
        """The extensions and feature structs to create a device with `capabilities`."""
        extensions = [_PORTABILITY, _BUDGET] + [_HOST_IMPORT] * host_import
        extensions += [_FLOAT_CONTROLS] * self.asks_for_subnormals
        features = []

        def enable(extension: str, name: str, **flags: int) -> None:
            extensions.append(extension)
            features.append(struct(f"PhysicalDevice{name}", **flags))

        if capabilities.byte_storage:
            enable(_BYTES, "8BitStorageFeatures", storageBuffer8BitAccess=1)
        if capabilities.fp16_storage:
            features.append(struct("PhysicalDevice16BitStorageFeatures", storageBuffer16BitAccess=1))
        if capabilities.fp16_arithmetic:
            int8 = int(bool(capabilities.int8_matrix))
            enable(_FLOAT16, "ShaderFloat16Int8Features", shaderFloat16=1, shaderInt8=int8)
        if capabilities.int8_dot:
            enable(_DOT, "ShaderIntegerDotProductFeatures", shaderIntegerDotProduct=1)
        if capabilities.matrix:
            enable(_MATRIX, "CooperativeMatrixFeaturesKHR", cooperativeMatrix=1)
            enable(
                _MEMORY_MODEL,
                "VulkanMemoryModelFeatures",
                vulkanMemoryModel=1,
                vulkanMemoryModelDeviceScope=self._memory_model.vulkanMemoryModelDeviceScope,
            )
        if self.controls_subgroups:
            enable(
                _SIZE_CONTROL, "SubgroupSizeControlFeatures", subgroupSizeControl=1, computeFullSubgroups=1
            )
        if self.checks_unasked:
            enable(_ROBUSTNESS, "PipelineRobustnessFeaturesEXT", pipelineRobustness=1)
        if self._feature("Maintenance4Features", _MAINTENANCE4).maintenance4:
            enable(_MAINTENANCE4, "Maintenance4Features", maintenance4=1)
        return [name for name in extensions if name in self._extensions], features

    def _query(self, head: str, name: str, extension: str | None) -> Any:
        answer = struct(f"PhysicalDevice{name}")
        promoted = extension in _CORE_SINCE and self._version >= _CORE_SINCE[extension]
        if extension is None or promoted or extension in self._extensions:
            query = getattr(vk, f"vkGetPhysicalDevice{head}")
            query(self.raw, chain(struct(f"PhysicalDevice{head}"), [answer]))
        return answer

    def _property(self, name: str, extension: str | None = None) -> Any:
        return self._query("Properties2", name, extension)

    def _feature(self, name: str, extension: str | None = None) -> Any:
        return self._query("Features2", name, extension)

    def _narrowest_wave(self) -> int:
        """MoltenVK 1.4.2 says 32 for every Radeon, so there the chip's number tells."""
        if self._is_metal and self.properties.vendorID == AMD:
            return 32 if self.properties.deviceID >= _FIRST_NAVI else 64
        return int(self._sizes.minSubgroupSize)

    def _import_alignment(self) -> int:
        """The alignment of host memory that the device can copy to and from; 0 if it imports none."""
        # MoltenVK advertises it, then refuses each buffer and prints an error.
        if _HOST_IMPORT not in self._extensions or self._is_metal:
            return 0
        wanted = struct(
            "PhysicalDeviceExternalBufferInfo",
            usage=vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT,
            handleType=vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
        )
        answer = struct("ExternalBufferProperties")
        vk.vkGetPhysicalDeviceExternalBufferProperties(self.raw, wanted, answer)
        features = answer.externalMemoryProperties.externalMemoryFeatures
        if not features & vk.VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT:
            return 0
        if features & vk.VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT:
            return 0
        return int(self._property("ExternalMemoryHostPropertiesEXT").minImportedHostPointerAlignment)

    def _queue_family(self) -> tuple[int, int]:
        families = enumerated(vk.vkGetPhysicalDeviceQueueFamilyProperties, "QueueFamilyProperties", self.raw)
        able = [(n, x) for n, x in enumerate(families) if x.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        # Long work on the graphics queue makes a desktop stutter. But on NVIDIA's a short job took 17 µs, and
        # 51 µs on the queue that only computes.
        wants_graphics = self.properties.vendorID == NVIDIA
        able.sort(key=lambda entry: bool(entry[1].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT) != wants_graphics)
        return (able[0][0], able[0][1].timestampValidBits) if able else (-1, 0)

    def _capabilities(self) -> Capabilities:
        limits = self.properties.limits
        software = self.kind == "software"
        allocation = min(
            self._property("Maintenance3Properties").maxMemoryAllocationSize or _MOST_BYTES,
            self._property("Maintenance4Properties", _MAINTENANCE4).maxBufferSize or _MOST_BYTES,
            _MOST_BYTES,
        )
        storage16 = bool(self._storage16.storageBuffer16BitAccess)
        # Adreno drivers that lack 16-bit storage get fp16 arithmetic wrong.
        float16 = bool(self._feature("ShaderFloat16Int8Features", _FLOAT16).shaderFloat16) and (
            storage16 or self.properties.vendorID != QUALCOMM
        )
        dot = self._feature("ShaderIntegerDotProductFeatures", _DOT).shaderIntegerDotProduct
        matrix = self._matrix("FLOAT16", "FLOAT32") if storage16 and float16 else None
        int8 = matrix and self._feature("ShaderFloat16Int8Features", _FLOAT16).shaderInt8
        packs_sums = matrix is not None and self.family in families.WITH_PACKED_SUMS
        half_sums = packs_sums and self._matrix("FLOAT16", "FLOAT16") == matrix
        threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        if matrix:  # matrix kernels fix the size of subgroups, and Vulkan then limits their number
            threads = min(threads, matrix.subgroup_size * self._sizes.maxComputeWorkgroupSubgroups)
        return Capabilities(
            shared_bytes=limits.maxComputeSharedMemorySize,
            workgroup_threads=threads,
            workgroup_count=min(limits.maxComputeWorkGroupCount),
            storage_buffers=min(
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxDescriptorSetStorageBuffers,
                _MOST_PORTABLE_BUFFERS if _PORTABILITY in self._extensions else _MOST_BINDINGS,
            ),
            storage_images=min(
                limits.maxPerStageDescriptorStorageImages,
                limits.maxDescriptorSetStorageImages,
                _MOST_BINDINGS,
            ),
            push_constant_bytes=min(limits.maxPushConstantsSize, 256),
            binding_bytes=min(limits.maxStorageBufferRange, allocation),
            allocation_bytes=allocation,
            offset_alignment=max(
                limits.minStorageBufferOffsetAlignment,
                limits.minUniformBufferOffsetAlignment,
                16,  # the widest vector
            ),
            image_extent=limits.maxImageDimension3D,
            byte_storage=bool(self._feature("8BitStorageFeatures", _BYTES).storageBuffer8BitAccess),
            fp16_storage=storage16,
            fp16_arithmetic=float16,
            fp16_doubled=float16
            and self.family in families.WITH_DOUBLED_FP16
            and (self.asks_for_subnormals or self.family != families.XE),
            # Nothing is accelerated on a CPU, but there the same kernels can be tested.
            int8_dot=bool(dot and (software or self._dots.integerDotProduct4x8BitPackedSignedAccelerated)),
            matrix=matrix,
            int8_matrix=self._matrix("SINT8", "SINT32") if int8 else None,
            half_sums=half_sums,
            half_sums_doubled=half_sums and families.doubles_half_sums(self.name),
            matrix_rate=families.matrix_rate(self.family, self.name),
            cores=self._cores(),
            core_registers=self.family.core_registers,
            tile_registers=self.family.tile_registers,
            core_submission_flops=self.family.core_submission_flops,
            texel_reads=self._reads_texels_faster(),
            rounds_halves=self.properties.vendorID == NVIDIA,
            fuses_fma=self.properties.vendorID == NVIDIA or self._is_metal,
            defers_loads=self.properties.vendorID == NVIDIA,
            direct_inputs=bool(self.heaps.suited("input")),
            software=software,
            metal=self._is_metal,
            needs_literal_sizes=self._is_metal and self.properties.driverVersion < _MOLTENVK_1_3,
        )

    def _reads_texels_faster(self) -> bool:
        """Until about when it gained cooperative matrices, lavapipe read storage buffers lane by lane."""
        limits = self.properties.limits
        return bool(
            self.kind == "software"
            and _MATRIX not in self._extensions
            and limits.maxTexelBufferElements * 4 >= limits.maxStorageBufferRange
            and limits.maxPerStageDescriptorSampledImages >= _MOST_BINDINGS
            and limits.maxDescriptorSetSampledImages >= _MOST_BINDINGS
            and limits.minTexelBufferOffsetAlignment <= 16
        )

    def _cores(self) -> int:
        if self.kind == "software":
            return os.cpu_count() or 1
        amd = self._property("ShaderCorePropertiesAMD", _AMD_CORES)
        return int(
            self._property("ShaderSMBuiltinsPropertiesNV", _NVIDIA_CORES).shaderSMCount
            or amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray
            or self._property("ShaderCoreBuiltinsPropertiesARM", _ARM_CORES).shaderCoreCount
            or (self.family.discrete_cores if self.kind == "discrete" else self.family.integrated_cores)
        )

    def _matrix_units_are_real(self) -> bool:
        """Some drivers advertise cooperative matrices that are emulated, slow or wrong."""
        vendor = self.properties.vendorID
        if vendor == AMD:  # the units came with RDNA3, as did this instruction
            return bool(self._dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated)
        if vendor == INTEL:  # Xe2 dropped subgroups of 8
            return bool(self._sizes.minSubgroupSize >= 16)
        return bool(vendor != QUALCOMM)

    def _matrix(self, operands: str, sums: str) -> MatrixShape | None:
        stages = self._property("CooperativeMatrixPropertiesKHR", _MATRIX).cooperativeMatrixSupportedStages
        exchanges = vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT | vk.VK_SUBGROUP_FEATURE_VOTE_BIT
        if not (
            self._feature("CooperativeMatrixFeaturesKHR", _MATRIX).cooperativeMatrix
            and stages & vk.VK_SHADER_STAGE_COMPUTE_BIT
            and self._memory_model.vulkanMemoryModel
            and self.controls_subgroups
            and self._property("SubgroupProperties").supportedOperations & exchanges == exchanges
            and self._matrix_units_are_real()
        ):
            return None
        query = self.instance.function("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
        shapes = [
            (shape.MSize, shape.NSize, shape.KSize)
            for shape in enumerated(query, "CooperativeMatrixPropertiesKHR", self.raw)
            if shape.AType == shape.BType == getattr(vk, f"VK_COMPONENT_TYPE_{operands}_KHR")
            and shape.CType == shape.ResultType == getattr(vk, f"VK_COMPONENT_TYPE_{sums}_KHR")
            and shape.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not shape.saturatingAccumulation
        ]
        if not shapes:
            return None
        m, n, k = max(shapes, key=lambda shape: (max(shape[:2]) <= 16, min(shape), shape[2] <= 16, shape))
        # The matrix units of AMD and Intel are as wide as their narrowest subgroup, not their default one.
        narrow = self.properties.vendorID in (AMD, INTEL)
        size = self._sizes.minSubgroupSize if narrow else self._property("SubgroupProperties").subgroupSize
        return MatrixShape(m, n, k, size)
