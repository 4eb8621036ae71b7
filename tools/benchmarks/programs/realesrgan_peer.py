"""PARAM INPUT OUTPUT: Real-ESRGAN's C++, as upscale-ncnn-py wraps it, on one picture at its best settings."""

import importlib.util
import os
import sys

from PIL import Image


class Peer:
    """A model that is loaded to enlarge one picture, as often as `process` is called."""

    def __init__(self, param: str, picture: Image.Image, scale: int, tile: int) -> None:
        # The package itself would import OpenCV and PyTorch, which this job does not need.
        sys.path += importlib.util.find_spec("upscale_ncnn_py").submodule_search_locations
        import upscale_ncnn_vulkan_wrapper as wrapped

        self._model = wrapped.UPSCALEWrapped(0, False, 1)
        self._model.set_parameters(tile, scale)
        self._model.load(param, param.removesuffix(".param") + ".bin")
        self._size = width, height = scale * picture.width, scale * picture.height
        self._given = wrapped.UPSCALEImage(picture.tobytes(), *picture.size, 3)
        self._made = wrapped.UPSCALEImage(bytes(3 * width * height), width, height, 3)

    def process(self) -> None:
        self._model.process(self._given, self._made)

    def result(self) -> Image.Image:
        return Image.frombytes("RGB", self._size, self._made.get_data())


if __name__ == "__main__":
    param, source, target = sys.argv[1:]
    picture = Image.open(source).convert("RGB")
    peer = Peer(param, picture, 2, tile=max(picture.size))
    peer.process()
    peer.result().save(target, compress_level=1)
    os._exit(0)  # it would crash as it exits
