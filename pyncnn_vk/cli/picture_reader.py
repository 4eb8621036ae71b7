"""Decodes a command's first picture while its models load."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pyncnn_vk.pictures.files import PIPE, Unpacked, read_unpacked


class PictureReader:
    def __init__(self) -> None:
        self._begun: dict[tuple[Path, str], Future[Unpacked]] = {}

    def begin(self, path: Path, written_as: str) -> None:
        if path != PIPE and path.is_file():  # a thread that waited on a pipe would hold up the exit
            pool = ThreadPoolExecutor(1)
            self._begun[path, written_as] = pool.submit(read_unpacked, path, written_as)
            pool.shutdown(wait=False)

    def read(self, path: Path, written_as: str) -> Unpacked:
        begun = self._begun.pop((path, written_as), None)
        return begun.result() if begun else read_unpacked(path, written_as)
