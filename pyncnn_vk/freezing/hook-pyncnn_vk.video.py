"""What a frozen program that imports pyncnn_vk.video must hold too."""

from pyncnn_vk import freezing

hiddenimports = freezing.modules_of("video")
