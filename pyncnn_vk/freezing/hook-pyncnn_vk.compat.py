"""What a frozen program that imports pyncnn_vk.compat must hold too."""

from pyncnn_vk import freezing

hiddenimports = freezing.modules_of("compat")
