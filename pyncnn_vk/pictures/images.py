"""What a PIL image means, wherever one is taken: the colours that a viewer shows, the right way up."""

import io
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .. import limits
from ..errors import Error, InputError, host_shortage, warn
from ..ir import Array
from ..runtime.arrays import to_array

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by channel count
EXIF_KEYS = "exif", "Raw profile type exif"  # in `Image.info`; ImageMagick writes the second into PNGs
_SHALLOW_FORMATS = ("PNG", "PPM")  # these have at most 16 bits, though Pillow may use 32
_MP_ENTRIES = 0xB002  # the tag that lists the pictures of a JPEG
# The axes to flip for each EXIF orientation, after any exchange of them.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


def images_in(value: object) -> list[Image.Image]:
    """Lists the PIL images in an input, which may be one image, a batch of them, or neither."""
    items: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return list(items) if all(isinstance(item, Image.Image) for item in items) else []


def as_array(name: str, value: Any, channels: int | None = None) -> Array:
    """Converts an input to an array. An image gets `channels` of 8 bits, or else keeps its own."""
    if isinstance(value, list | tuple) and any(isinstance(item, Image.Image) for item in value):
        value = [as_array(name, item, channels) for item in value]
    elif isinstance(value, Image.Image):
        label = getattr(value, "filename", "") or f"the image for {name!r}"
        with reading(label):
            if channels:
                value = np.asarray(with_channels(as_shown(value, label), channels, label))
            else:
                value = np.asarray(upright(value) if _holds_numbers(value) else as_shown(value, label))
    return to_array(name, value)


def own_channels(image: Image.Image) -> int:
    """Returns the channel count, among those of MODES, that is nearest to the image's mode."""
    return 1 if _is_grey(image) else 4 if image.mode in ("RGBA", "RGBa") else 3


def as_shown(image: Image.Image, name: object, is_page: bool = False) -> Image.Image:
    """The image upright, in the mode L, LA, RGB or RGBA. What cannot be kept is announced.

    `name` is for messages. `is_page` says that the caller sees to the file's other frames.
    """
    if image.mode == "F":  # Pillow would take 0..1 for the darkest two of 256 levels
        raise InputError(f"{name} holds floats, which a picture's 8 bits cannot; save them as a .npy file")
    if not is_page and _has_several_frames(image):
        warn_of_lost_frames(name)
    bits = _bits(image)
    _scale_transparent_grey(image)
    _scale_transparent_colour(image, bits)
    shown = upright(image)
    if shown.mode.startswith("I"):
        shown = _grey_in_bytes(shown, bits, name)
    if 8 < bits <= 16:
        warn_of_lost_bits(name, bits)
    mode = ("L" if _is_grey(shown) else "RGB") + "A" * shown.has_transparency_data
    if shown.mode in ("CMYK", "LAB") and shown.info.get("icc_profile"):
        return _to_srgb(shown, name)
    if shown.mode == "La":  # Pillow converts it to nothing else
        shown = shown.convert("LA")
    return shown if shown.mode == mode else shown.convert(mode)


def _has_several_frames(image: Any) -> bool:
    if image.format != "MPO":
        return getattr(image, "is_animated", False)
    # The further pictures in a camera's JPEG are mostly previews or gain maps, but may be other views.
    return any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in image.mpinfo[_MP_ENTRIES])


def warn_of_lost_bits(name: object, bits: int) -> None:
    warn(f"{name} has {bits} bits a channel, and is read with 8; a uint16 array or .npy file keeps all")


def warn_of_lost_frames(name: object) -> None:
    warn(f"{name} has several frames, and only one is used")


def _scale_transparent_grey(image: Image.Image) -> None:
    """Pillow stretches a PNG's 2 or 4 bits of grey to 0..255, but not the level that is transparent."""
    level = image.info.get("transparency")
    if image.format != "PNG" or image.mode != "L" or not isinstance(level, int) or not 0 < level < 16:
        return
    tiles, path = getattr(image, "tile", ()), getattr(image, "filename", "")
    if not tiles and os.path.isfile(path):  # a loaded image has forgotten its depth
        with Image.open(path) as unloaded:
            tiles = unloaded.tile
    for tile in tiles:
        if white := {"L;2": 3, "L;4": 15}.get(tile[3]):
            image.info["transparency"] = (level & white) * 255 // white


def _scale_transparent_colour(image: Image.Image, bits: int) -> None:
    """Pillow keeps the high bytes of a deep PNG's colours, but not of the colour that is transparent."""
    colour = image.info.get("transparency")
    if image.mode == "RGB" and isinstance(colour, tuple) and (bits == 16 or max(colour) > 255):
        image.info["transparency"] = tuple(level >> 8 for level in colour)


def with_channels(shown: Image.Image, channels: int, name: object) -> Image.Image:
    if shown.mode == MODES[channels]:
        return shown
    if channels != 4 and shown.mode.endswith("A") and np.asarray(shown.getchannel("A")).min() < 255:
        warn(f"the transparency of {name} is ignored")
    return shown.convert(MODES[channels])


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Pillow decodes when pixels are first needed, and its decoders raise all kinds on a damaged file."""
    try:
        yield
    except (Error, Warning):
        raise
    except MemoryError as error:
        raise host_shortage(f"Reading {name}", error) from None
    except Exception as error:
        raise InputError(f"cannot read {name} as a picture: {error}") from error


def check_pixel_count(name: object, width: int, height: int, frames: int = 1) -> None:
    if width * height * frames > limits.PICTURE_PIXELS:
        raise InputError(
            f"{name} has {f'{frames} frames of ' * (frames > 1)}{width}x{height} pixels, and the limit is "
            f"{limits.PICTURE_PIXELS:,} in all; cut it into parts"
        )


def is_turned(orientation: object) -> bool:
    """Whether making a picture of that EXIF orientation upright exchanges its axes."""
    return orientation in (5, 6, 7, 8)


def upright_pixels(pixels: Array, orientation: int) -> Array:
    """Turns (h, w, c) as a viewer does for that EXIF orientation."""
    return np.flip(pixels.swapaxes(0, 1) if is_turned(orientation) else pixels, _FLIPS.get(orientation, ()))


def stored_pixels(pixels: Array, orientation: int) -> Array:
    """The inverse of `upright_pixels`."""
    flipped = np.flip(pixels, _FLIPS.get(orientation, ()))
    return flipped.swapaxes(0, 1) if is_turned(orientation) else flipped


def in_bytes(pixels: Array) -> Array:
    """Rounds uint16 to the nearest of 256 levels, and leaves uint8 as it is."""
    return pixels if pixels.dtype == np.uint8 else (pixels / np.float32(257)).round().astype(np.uint8)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") and _bits(image) == 16 and "transparency" not in image.info


def _holds_numbers(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA", "La") or _holds_numbers(image)


def orientation_of(image: Image.Image) -> int:
    """EXIF's orientation. A viewer shows a picture whose EXIF data is damaged as it is stored."""
    try:
        orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):
        return 1
    return orientation


def upright(image: Image.Image) -> Image.Image:
    image.load()  # a TIFF turns itself as it loads
    if (orientation := orientation_of(image)) == 1:
        return image  # exif_transpose would copy it
    try:
        return ImageOps.exif_transpose(image) or image
    except (TypeError, ValueError, AttributeError, struct.error):  # Pillow cannot rewrite a tag's wrong type
        warn("the picture's EXIF data has a damaged tag, so only its orientation is used")
        bare = image.copy()
        bare.info = {key: value for key, value in image.info.items() if key not in EXIF_KEYS}
        bare.getexif()[ExifTags.Base.Orientation] = orientation
        return ImageOps.exif_transpose(bare) or bare


def _bits(image: Image.Image) -> int:
    """The file's bits a channel. Pillow has no deep colour mode, so only the decoder's arguments tell."""
    if image.mode.startswith("I"):
        if stated := getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample):
            return int(stated[0])
        return 32 if image.mode == "I" and image.format not in _SHALLOW_FORMATS else 16
    return 16 if any(_is_deep(tile[0], tile[3]) for tile in getattr(image, "tile", ())) else 8


def _is_deep(decoder: str, arguments: Any) -> bool:
    if decoder.startswith("ppm") and isinstance(arguments[-1], int):
        return arguments[-1] > 255
    return re.search(r";16[BLN]", str(arguments)) is not None


def _grey_in_bytes(image: Image.Image, bits: int, name: object) -> Image.Image:
    """Scales deep grey to bytes, which Pillow would clip. No convention gives the white of 32 bits."""
    levels, info = np.asarray(image), dict(image.info)
    white = 2**bits - 1 if bits <= 16 else 255
    if levels.size and not 0 <= levels.min() <= levels.max() <= white:
        raise InputError(
            f"{name} holds {bits}-bit integers from {levels.min()} to {levels.max()}, and does not say which "
            "are black and white; save it with 8 or 16 unsigned bits, or as a .npy file"
        )
    grey = Image.fromarray((levels / np.float32(white / 255)).round().astype(np.uint8))
    if "transparency" in info:
        grey.putalpha(Image.fromarray(levels != info.pop("transparency")))
    grey.info = info
    return grey


def _to_srgb(image: Image.Image, name: object) -> Image.Image:
    """Converts colours that no model takes, such as CMYK, by their profile, which the result loses."""
    from PIL import ImageCms  # some builds of Pillow lack it

    info = dict(image.info)
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(info.pop("icc_profile")))
        srgb = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):
        warn(f"the colour profile of {name} does not fit its {image.mode} colours, and is ignored")
        srgb = None
    srgb = srgb or image.convert("RGB")
    srgb.info = info
    return srgb
