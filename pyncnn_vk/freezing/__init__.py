"""Tells PyInstaller what it cannot see: modules imported by name, the shaders and their compiler."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# These need large optional packages, so only a program that imports one of them gets it.
FRONT_ENDS = ("cli", "cluster", "compat", "conversion", "video")


def hook_folders() -> list[str]:
    """PyInstaller finds this through an entry point."""
    return [str(_PACKAGE / "freezing")]


def modules_of(*parts: str) -> list[str]:
    """The names of all modules in these parts of the package. None is imported."""
    paths = [
        path for part in parts for path in (*_PACKAGE.glob(f"{part}.py"), *_PACKAGE.glob(f"{part}/**/*.py"))
    ]
    names = (".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts) for path in paths)
    return sorted(name.removesuffix(".__init__") for name in names)


def core_modules() -> list[str]:
    parts = {path.stem for path in _PACKAGE.iterdir() if not path.name.startswith("_")}
    return modules_of(*parts - {*FRONT_ENDS, "freezing"})


def data_files() -> list[tuple[str, str]]:
    """Each file that is no Python, and its folder in the program."""
    # A checkout holds these two folders beside the package, and a wheel inside it.
    beside = [_PACKAGE.parent / name for name in ("shaders", "models") if not (_PACKAGE / name).is_dir()]
    roots = {_PACKAGE: Path(_PACKAGE.name)} | {folder: Path(_PACKAGE.name, folder.name) for folder in beside}
    return [
        (str(path), str(place / path.parent.relative_to(root)))
        for root, place in roots.items()
        for path in root.rglob("*")
        if path.is_file() and path.suffix not in (".py", ".pyc")
    ]


def compiler_libraries() -> list[tuple[str, str]]:
    """Slang's two libraries, and their folder in the program. It is empty if they are not installed."""
    from ..gpu import slang_files

    place = str(slang_files.FROZEN_FOLDER.resolve().relative_to(_PACKAGE.parent))
    for folder in slang_files.folders():
        found = [
            slang_files.library_in(folder, names) for names in (slang_files.COMPILER, slang_files.GLSLANG)
        ]
        if all(found):
            return [(str(path), place) for path in found]
    return []
