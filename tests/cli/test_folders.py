import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pyncnn_vk.cli.batch.jobs import Outcome, Task, work_through
from pyncnn_vk.cli.batch.ledger import LEDGER_NAME
from pyncnn_vk.cli.upscale_job import PictureJob

BOTH = pytest.mark.parametrize("command", ["upscale", "run"])
ARGUMENTS = " m.param --device cpu in -o out"


@pytest.fixture(autouse=True)
def _doubling_model(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0")


def make_pictures(*names):
    """Each is as wide as its place in the list, counting from 1."""
    for width, name in enumerate(names, 1):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (width, 2)).save(name)


def widths(folder="out"):
    found = {}
    for path in filter(Path.is_file, Path(folder).rglob("[!.]*")):
        with Image.open(path) as picture:
            found[path.relative_to(folder).as_posix()] = picture.width
    return found


@BOTH
def test_each_file_has_an_output_of_its_own_and_a_bad_one_stops_nothing(cli, command):
    make_pictures("in/a.png", "in/a.jpg", "in/a.jpg.bmp", "in/deep/b.JPG", "in/.hidden.png", "in/c.png")
    Path("in/c.png").write_bytes(Path("in/c.png").read_bytes()[:45])
    Path("in/notes.txt").touch()
    result = cli(command + ARGUMENTS)
    assert widths() == {"a.png.png": 2, "a.jpg.png": 4, "a.jpg.bmp.png": 6, "deep/b.png": 8}
    assert result.status == 1
    assert result.err.startswith(f"error: cannot read {Path('in/c.png')} as a picture")
    assert result.out.endswith("Files: 4 done, 1 failed, 1 of other kinds ignored\n")


@BOTH
def test_a_rerun_does_only_what_is_missing(cli, command):
    make_pictures("in/a.png", "in/b.png", "in/c.png")
    cli(command + ARGUMENTS)
    Path("out/b.png").write_bytes(b"")
    Path("out/c.png").unlink()
    shutil.copytree("in", "elsewhere", copy_function=shutil.copyfile)
    Path("out").rename("moved")
    result = cli(f"{command} m.param --device cpu elsewhere -o moved --format png")
    assert (result.status, result.err) == (0, "")
    assert result.out.endswith("Files: 2 done, 1 done before\n")


def replace_unnoticeably(path, old, new):
    """The file keeps its name, size and time."""
    status = os.stat(path)
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@BOTH
@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (
            lambda: replace_unnoticeably("in/a.bmp", b"\0\0\0\0\0\0\0\7", b"\0\0\0\0\0\0\0\6"),
            "",
            "another input",
        ),
        (lambda: replace_unnoticeably("m.param", b"2.0", b"3.0"), "", "another model"),
        (lambda: None, " --bgr", "other options"),
        (lambda: Path("out/a.png").write_bytes(b"retouched"), "", "has changed"),
        (lambda: Path("out", LEDGER_NAME).write_bytes(b'[]\n\xff\n{"name": "a.p'), "", "no record"),
    ],
)
def test_an_output_that_something_else_made_is_neither_skipped_nor_replaced(
    cli, command, change, options, cause
):
    Path("in").mkdir()
    Image.new("RGB", (1, 1), (7, 7, 7)).save("in/a.bmp")
    line = command + ARGUMENTS
    cli(line)
    change()
    line, before = line + options, Path("out/a.png").read_bytes()
    result = cli(line)
    assert (result.status, cause in result.err) == (1, True)
    assert cli(line + " --skip-existing").out.endswith("Files: 0 done, 1 skipped\n")
    assert Path("out/a.png").read_bytes() == before
    assert cli(line + " --overwrite").out.endswith("Files: 1 done\n")
    assert cli(line).out.endswith("Files: 0 done, 1 done before\n")


def test_options_that_leave_a_picture_as_it_is_do_not_count(cli):
    make_pictures("in/a.png")
    cli("upscale" + ARGUMENTS)
    assert cli("upscale" + ARGUMENTS + " --tile 64 --quality 9").out.endswith("1 done before\n")


def test_outputs_inside_the_input_folder_do_not_become_inputs(cli):
    make_pictures("in/a.png")
    for _ in range(2):
        assert cli("upscale m.param --device cpu in -o in/large --format webp").status == 0
    assert widths("in") == {"a.png": 1, "large/a.webp": 2}


def test_an_output_that_would_be_an_input_is_refused(cli):
    make_pictures("in/a.png", "in/in/a.png")
    result = cli("upscale m.param --device cpu in -o .")
    assert result.status == 1
    assert "is an input" in result.err
    assert widths("in") == {"a.png": 1, "in/a.png": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that differ only in case, and FIFOs")
def test_files_that_cannot_be_done_are_each_reported(cli):
    make_pictures("in/a.png", "in/A.png", "in/b.png", "in/c.png")
    os.mkfifo("in/pipe.png")
    Path("in/link.png").symlink_to("nowhere")
    Path("out/b.png").mkdir(parents=True)
    result = cli("upscale" + ARGUMENTS)
    assert (result.status, result.err.count("error: "), widths()) == (1, 5, {"c.png": 8})


def test_run_pairs_each_file_with_the_other_inputs(cli, write_model):
    write_model("Input a 0 1 a", "Input b 0 1 b", "BinaryOp minus 2 1 a b y 0=1")
    Path("in").mkdir()
    np.save("in/p.npy", [1.0, 5.0])
    np.save("in/q.npy", [5.0, 1.0])
    np.save("a.npy", [10.0])
    assert cli("run m.param --device cpu b=in a.npy -o out").status == 0
    assert [np.load(f"out/{name}.npy").tolist() for name in "pq"] == [[9, 5], [5, 9]]
    assert cli("run m.param --device cpu a=in a.npy -o out").status == 1
    lines = cli("run m.param --device cpu b=in a.npy --top 1").out.splitlines()
    assert [line.split()[0] for line in lines[1:7]] == ["Input:", "Top", "0", "Input:", "Top", "1"]


def test_ctrl_c_leaves_whole_files_and_a_rerun_finishes(cli, monkeypatch, ctrl_c):
    make_pictures(*(f"in/{n:02}.png" for n in range(12)))
    stream = PictureJob.stream

    def interrupted(job, pictures):
        for result in stream(job, pictures):
            if result.pixels.shape[1] == 18:
                signal.raise_signal(signal.SIGINT)
            yield result

    with monkeypatch.context() as patch:
        patch.setattr(PictureJob, "stream", interrupted)
        result = cli("upscale" + ARGUMENTS)
    assert (result.status, result.err) == (130, "")
    assert f"Files: {len(widths())} done, {12 - len(widths())} left for a rerun" in result.out
    assert 0 < len(widths()) < 9
    assert cli("upscale" + ARGUMENTS).status == 0
    assert len(widths()) == 12


def test_a_terminal_gets_a_progress_bar(cli, monkeypatch):
    make_pictures("in/a.png", "in/b.png")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "2/2" in cli("upscale" + ARGUMENTS).err


def test_reading_and_encoding_overlap_with_computing_but_run_only_a_little_ahead():
    all_three, read = threading.Barrier(3, timeout=20), []

    class Job:
        def read(self, task):
            read.append(task)
            return self.meet(task.source, 2)

        def compute(self, number):
            assert len(read) <= number + 3
            return self.meet(number, 1)

        def stream(self, numbers):
            yield from map(self.compute, numbers)

        def encode(self, task, number):
            self.meet(number, 0)
            return Outcome(task)

        def meet(self, number, wanted):
            if number == wanted:
                all_three.wait()
            return number

    tasks = [Task(number, None) for number in range(20)]
    assert list(work_through(Job(), tasks, readers=2, encoders=2)) == [Outcome(task) for task in tasks]


@pytest.mark.parametrize("suffix", ["bmp", "tif", "npy"])
def test_a_change_in_the_middle_of_an_uncompressed_output_is_seen(cli, suffix):
    Path("in").mkdir()
    Image.new("RGB", (150, 150)).save("in/a.png")
    line = f"run{ARGUMENTS} --format {suffix}"
    assert cli(line).status == 0 and "1 done before" in cli(line).out
    contents = bytearray(Path(f"out/a.{suffix}").read_bytes())
    contents[len(contents) // 2] ^= 1
    Path(f"out/a.{suffix}").write_bytes(contents)
    assert "has changed since it was made" in cli(line).err


def test_a_format_may_be_another_spelling_of_the_outputs_suffix(cli):
    make_pictures("a.png")
    assert cli("upscale m.param --device cpu a.png -o b.jpeg --format jpg").status == 0
    assert "says otherwise" in cli("upscale m.param --device cpu a.png -o b.jpeg --format png").err
