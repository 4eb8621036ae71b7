"""What a frozen program that imports pyncnn_vk must hold."""

import logging

from pyncnn_vk import freezing

hiddenimports = [*freezing.core_modules(), "vulkan._vulkancache", "_cffi_backend"]
# The package names `process_video` for type checkers, which alone must not bring in PyAV and Ray.
excludedimports = ["pyncnn_vk.video"]
datas = freezing.data_files()
binaries = freezing.compiler_libraries()
if not binaries:
    logging.getLogger("PyInstaller").warning(
        "pyncnn_vk has no shader compiler to pack. Run `pyncnn-vk install-compiler`, and build again."
    )
