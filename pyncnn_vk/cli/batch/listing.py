"""Which files of a folder are still to do, and what their outputs are called."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.outputs import InputFiles, folded
from pyncnn_vk.errors import InputError
from pyncnn_vk.pictures.tiff import has_several_pages


@dataclass
class Listing:
    tasks: list[Task] = field(default_factory=list)
    refused: list[Outcome] = field(default_factory=list)
    existing: list[Task] = field(default_factory=list)  # their outputs are there already
    others: int = 0  # files of kinds that the command does not read


def list_folder(
    folder: Path,
    output: Path | None,
    suffixes: Mapping[str, str],
    protected: Iterable[Path],
    keeps_pages: bool,
) -> Listing:
    """`suffixes` gives the output's suffix for each that is read. `protected` are further inputs."""
    if output and output.exists() and not output.is_dir():
        raise InputError(f"{folder} is a folder, so the output must be one too, and {output} is a file")
    if output and not output.exists() and output.suffix.lower() in suffixes:
        raise InputError(f"{folder} is a folder, so the output must be one too; --format names the file type")
    if output and output.exists() and output.samefile(folder):
        raise InputError(f"{output} holds the inputs; choose another folder")
    listing = Listing()
    files = _files_under(folder, output, listing.refused)
    sources = [path for path in files if path.suffix.lower() in suffixes]
    listing.others = len(files) - len(sources)
    if not sources and not listing.refused:
        raise InputError(f"{folder} holds no file that this command reads")
    endings = [
        x.suffix if keeps_pages and has_several_pages(x) else suffixes[x.suffix.lower()] for x in sources
    ]
    names = _output_names([path.relative_to(folder) for path in sources], endings)
    clashing = _clashing(names)
    inputs = InputFiles([*sources, *protected])
    for source, name in zip(sources, names, strict=True):
        task = Task(source, output / name if output else None)
        try:
            _check_task(task, name in clashing, inputs)
            (listing.existing if task.output and _has_contents(task.output) else listing.tasks).append(task)
        except (InputError, OSError) as error:
            listing.refused.append(Outcome(task, error=str(error)))
    return listing


def _check_task(task: Task, clashes: bool, inputs: InputFiles) -> None:
    status = _status(task.source, "it cannot be read")
    if status is None or not stat.S_ISREG(status.st_mode):
        raise InputError("it is a broken link, or no plain file")
    if task.output and clashes:
        raise InputError("another file has the same name but for its case; rename one")
    if task.output and inputs.holds(task.output):
        raise InputError(f"its output, {task.output}, is an input")


def _real_path(path: Path) -> str:
    try:
        return os.path.realpath(path)
    except OSError:  # Windows' version can fail, as on a very long name
        return os.path.abspath(path)


def _status(path: Path, problem: str) -> os.stat_result | None:
    """None if there is no such file. A locked folder or a name that is too long is a `problem`."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{problem}: {error.strerror}") from error


def _files_under(folder: Path, output: Path | None, refused: list[Outcome]) -> list[Path]:
    """All files but the hidden ones, and those in the output folder if that lies inside."""

    def refuse(error: OSError) -> None:
        refused.append(Outcome(Task(Path(error.filename), None), error=error.strerror))

    left_out = _real_path(output) if output else None
    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [n for n in folders if n[0] != "." and _real_path(Path(parent, n)) != left_out]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(files)


def _output_names(sources: Sequence[Path], endings: Sequence[str]) -> list[Path]:
    """a.jpg gives a.png. Beside an a.png it gives a.jpg.png, and that gives a.png.png."""
    names = [path.with_suffix(ending) for path, ending in zip(sources, endings, strict=True)]
    in_full = [path.with_name(path.name + name.suffix) for path, name in zip(sources, names, strict=True)]
    while True:
        clashing = _clashing(names)
        renamed = [full if name in clashing else name for name, full in zip(names, in_full, strict=True)]
        if renamed == names:
            return names
        names = renamed


def _clashing(names: Collection[Path]) -> set[Path]:
    counts = Counter(map(folded, names))
    return {name for name in names if counts[folded(name)] > 1}


def _has_contents(output: Path) -> bool:
    status = _status(output, f"cannot write {output}")
    return status is not None and stat.S_ISREG(status.st_mode) and status.st_size > 0
