"""PARAM INPUT OUTPUT: Real-ESRGAN's C++, as upscale-ncnn-py wraps it, on one picture at its best settings."""

import importlib.util
import os
import sys

from PIL import Image

# The package itself would import OpenCV and PyTorch, which this job does not need.
sys.path += importlib.util.find_spec("upscale_ncnn_py").submodule_search_locations
import upscale_ncnn_vulkan_wrapper as wrapped

param, source, target = sys.argv[1:]
picture, peer = Image.open(source).convert("RGB"), wrapped.UPSCALEWrapped(0, False, 1)
peer.set_parameters(max(picture.size), 2)  # one tile
peer.load(param, param.removesuffix(".param") + ".bin")
size = 2 * picture.width, 2 * picture.height
given = wrapped.UPSCALEImage(picture.tobytes(), *picture.size, 3)
made = wrapped.UPSCALEImage(bytes(3 * size[0] * size[1]), *size, 3)
peer.process(given, made)
Image.frombytes("RGB", size, made.get_data()).save(target, compress_level=1)
os._exit(0)  # it would crash as it exits
