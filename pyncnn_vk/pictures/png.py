"""The parts of PNG that Pillow lacks: writing on all cores, and 16 bits a channel."""

import io
import itertools
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from ..integers import ceil_div
from ..ir import Array
from ..workers import in_parallel

try:
    from zlib_ng import zlib_ng as zlib  # twice as fast, and required only where it has wheels
except ImportError:
    import zlib  # type: ignore[no-redef]

Chunk = tuple[bytes, bytes]  # its type and its data

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_DEPTH_OFFSET = 24
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_UP, _PAETH = 2, 4  # the numbers of two filters
# Each band takes the interpreter's lock some twenty times. With many small ones, threads would spend their
# time waiting for it, and sixteen cores would be little faster than one.
_BANDS, _LEAST_BAND_BYTES, _MOST_BAND_BYTES = 8, 1 << 18, 1 << 21
_WINDOW_BYTES = 1 << zlib.MAX_WBITS
_ZLIB_HEADER = b"\x78\x5e"
_ADLER_MODULUS = 65_521
_SAMPLES, _SAMPLE_BYTES = 3, 48 << 10


class _Method(NamedTuple):
    filter: int
    level: int
    strategy: int = zlib.Z_DEFAULT_STRATEGY


_USUAL = _Method(_UP, 3)
_FOR_PHOTOS = _Method(_PAETH, 1, zlib.Z_RLE)  # photos repeat little, so prediction gains more
_FOR_PATTERNS = _Method(_UP, 7)  # a thorough search ends soon where most matches are long


def chunks_of(png: bytes) -> Iterator[Chunk]:
    start, kind = len(SIGNATURE), b""
    while start < len(png) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", png, start)
        yield kind, png[start + 8 : start + 8 + length]
        start += length + 12


def file_of(chunks: Iterable[Chunk]) -> bytes:
    return b"".join([SIGNATURE, *itertools.starmap(_framed, chunks), _framed(b"IEND", b"")])


def _framed(kind: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(kind))
    return b"".join([struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)])


def encode_png(pixels: Array, options: dict[str, Any]) -> bytes:
    """Takes uint8 or uint16 (h, w, c), and Pillow's options for the metadata.

    Bands of rows are compressed side by side, and form one zlib stream. They do not depend on the count of
    cores, so neither does the file.
    """
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    band_bytes = min(max(pixels.nbytes // _BANDS, _LEAST_BAND_BYTES), _MOST_BAND_BYTES)
    rows = ceil_div(band_bytes, pixels[0].nbytes)
    starts, compress = range(0, height, rows), partial(_compressed_band, pixels, _method_for(pixels), rows)
    parts, low, high = [], 1, 0
    for data, adler, length in in_parallel(compress, starts):
        parts.append(data)
        # Adler-32 is a sum of bytes and a sum of those sums, so the bands' checksums can be combined.
        high = (high + (adler >> 16) + length * (low - 1)) % _ADLER_MODULUS
        low = (low + (adler & 0xFFFF) - 1) % _ADLER_MODULUS
    parts[0] = _ZLIB_HEADER + parts[0]
    parts[-1] += struct.pack(">HH", high, low)
    return file_of([(b"IHDR", header), *_metadata_chunks(options), *((b"IDAT", data) for data in parts)])


def _method_for(pixels: Array) -> _Method:
    """Chooses the filter and the level by how well a few sample bands compress."""
    rows = max(_SAMPLE_BYTES // pixels[0].nbytes, 1)
    starts = {max((2 * n + 1) * len(pixels) // (2 * _SAMPLES) - rows // 2, 0) for n in range(_SAMPLES)}
    samples = in_parallel(partial(_compressed_band, pixels, _USUAL, rows), list(starts))
    share = sum(len(data) for data, _, _ in samples) / sum(length for _, _, length in samples)
    return _FOR_PHOTOS if share > 0.3 else _FOR_PATTERNS if share < 0.02 else _USUAL


def _compressed_band(pixels: Array, method: _Method, rows: int, start: int) -> tuple[bytes, int, int]:
    """The band's deflate blocks, and the checksum and the length of what they hold."""
    stop = min(start + rows, len(pixels))
    # The rows above the band prime the compressor, so that matches may cross into them.
    first = max(start - _WINDOW_BYTES // pixels[0].nbytes, 0)
    filtered = _filtered(pixels, method.filter, first, stop)
    above, band = filtered[: start - first].tobytes(), filtered[start - first :].reshape(-1).data
    compressor = zlib.compressobj(method.level, wbits=-zlib.MAX_WBITS, strategy=method.strategy, zdict=above)
    data = compressor.compress(band)
    data += compressor.flush(zlib.Z_FINISH if stop == len(pixels) else zlib.Z_SYNC_FLUSH)
    return data, zlib.adler32(band), len(band)


def _filtered(pixels: Array, kind: int, start: int, stop: int) -> Array:
    """Each row as its filter's number, and then its bytes less their predictions."""
    stored = np.ascontiguousarray(pixels[max(start - 1, 0) : stop], pixels.dtype.newbyteorder(">"))
    step = pixels[0, 0].nbytes
    padded = np.zeros((stop - start + 1, step + pixels[0].nbytes), np.uint8)  # zeros above and to the left
    padded[int(start == 0) :, step:] = stored.reshape(len(stored), -1).view(np.uint8)
    above = padded[:-1, step:]
    predicted = _paeth(padded[1:, :-step], above, padded[:-1, :-step]) if kind == _PAETH else above
    result = np.empty((stop - start, 1 + pixels[0].nbytes), np.uint8)
    result[:, 0] = kind
    np.subtract(padded[1:, step:], predicted, out=result[:, 1:])
    return result


def _paeth(left: Array, above: Array, corner: Array) -> Array:
    """PNG's Paeth predictor: whichever of the three neighbours is nearest to left + above - corner.

    The higher of left and above is nearest if the corner lies in the lowest third between them, or below it.
    The lower one is nearest in the opposite case, and the corner itself in the middle third.
    Put that way, it needs no type wider than a byte, and few arrays.
    """
    low, high = np.minimum(left, above), np.maximum(left, above)
    predicted: Array = np.maximum(corner, low)
    np.minimum(predicted, high, out=predicted)
    down, up = np.subtract(predicted, low, out=low), np.subtract(high, predicted, out=high)
    step = np.empty_like(predicted)
    for move, distance, other in ((np.add, up, down), (np.subtract, down, up)):
        np.less_equal(other, np.right_shift(distance, 1, out=step), out=step.view(bool))
        # Multiplying by a condition is several times as fast as `np.where` on random ones.
        move(predicted, np.multiply(step, distance, out=step), out=predicted)
    return predicted


def _metadata_chunks(options: dict[str, Any]) -> list[Chunk]:
    """Takes the chunks from a one-pixel PNG of Pillow's, and adds those that it has no option for."""
    small = io.BytesIO()
    Image.new("L", (1, 1)).save(small, "PNG", **options)
    chunks = [chunk for chunk in chunks_of(small.getvalue()) if chunk[0] not in (b"IHDR", b"IDAT", b"IEND")]
    if "aspect" in options:
        chunks.append((b"pHYs", struct.pack(">IIB", *options["aspect"], 0)))
    if "colour_space" in options:
        chunks.insert(0, (b"cICP", bytes([*options["colour_space"], 0, 1])))  # RGB in its full range
    return chunks


def colour_space_of(file: IO[bytes]) -> tuple[int, int] | None:
    """The numbers that ITU-T H.273 gives its primaries and its transfer function, if it states them."""
    file.seek(len(SIGNATURE))
    while len(start := file.read(8)) == 8 and start[4:] != b"IDAT":
        if start[4:] == b"cICP":
            primaries, transfer = file.read(2)
            return primaries, transfer
        file.seek(int.from_bytes(start[:4], "big") + 4, io.SEEK_CUR)
    return None


def is_deep(head: bytes) -> bool:
    """Whether a file that starts so is a PNG of 16 bits a channel."""
    return head.startswith(SIGNATURE) and head[_DEPTH_OFFSET : _DEPTH_OFFSET + 1] == b"\x10"


def decode_deep(png: bytes) -> Array:
    """The uint16 (h, w, c) of a 16-bit PNG. A transparent colour becomes alpha."""
    chunks = list(chunks_of(png))
    by_type, data = dict(chunks), b"".join(data for kind, data in chunks if kind == b"IDAT")
    width, height, colour_type, interlace = struct.unpack(">IIxBxxB", by_type[b"IHDR"])
    channels = next(count for count, number in _COLOUR_TYPES.items() if number == colour_type)

    def decoded(mode: str, layout: str) -> Array:
        return np.asarray(Image.frombytes(mode, (width, height), data, "zip", layout, interlace))

    # Pillow's pixels hold at most four bytes, so colours are decoded twice: for their high and low bytes.
    if channels > 2:
        mode = "RGBA"[:channels]
        pairs = np.stack([decoded(mode, f"{mode};16B"), decoded(mode, f"{mode};16L")], -1)
    else:
        pairs = decoded(*["LA" if channels == 1 else "RGBA"] * 2)
    pixels = pairs.reshape(height, width, -1).view(">u2").astype(np.uint16)
    if b"tRNS" in by_type and channels in (1, 3):
        is_shown = (pixels != np.frombuffer(by_type[b"tRNS"], ">u2", channels)).any(2)
        return np.dstack([pixels, is_shown * np.uint16(0xFFFF)])
    return pixels
