"""What a frozen program that imports pyncnn_vk.cli must hold too."""

from pyncnn_vk import freezing

hiddenimports = freezing.modules_of("cli", "video")
