import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

RUN = "run m.param --device cpu "
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)
IDENTITY = "BinaryOp same 1 1 x y 0=2 1=1 2=1.0"


@pytest.fixture(autouse=True)
def _identity_model_and_picture(_in_an_empty_folder, write_model):
    write_model("Input x 0 1 x", IDENTITY)
    Image.fromarray(PIXELS).save("in.png")


def read_pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", PLANES / 255),
        ("--bgr", PLANES[::-1] / 255),
        ("--mean 100", PLANES - 100.0),
        ("--norm 1/2", PLANES / 2),
        ("--bgr --mean 1,2,3 --norm 2", (PLANES[::-1] - np.reshape([1, 2, 3], (3, 1, 1))) * 2),
    ],
)
def test_pictures_are_scaled_and_scaled_back(cli, options, expected):
    result = cli(RUN + f"in.png -o out.npy {options}")
    assert "Device: cpu" in result.out
    assert "Time: " in result.out
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=1e-6)
    cli(RUN + f"in.png -o out.png {options}")
    np.testing.assert_array_equal(read_pixels("out.png"), PIXELS)


def test_float_frames_pass_without_clamping_or_rounding(cli):
    frame = np.float32([[[-0.25, 1e-6, 0.123456, 4000.5]]])
    np.save("in.npy", frame)
    cli(RUN + "in.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), frame, strict=True)


def test_output_range_gives_black_and_white(cli):
    np.save("in.npy", [[-2.0, -1.0, 0.2, 1.0, 2.0]])
    cli(RUN + "in.npy -o out.png --output-range=-1,1")
    assert read_pixels("out.png").tolist() == [[0, 0, 153, 255, 255]]


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("", (1, 4, 6)),
        ("--size 5x7", (1, 7, 5)),
        ("--size 5", (1, 5, 5)),
        ("--size model", (1, 2, 3)),
        ("--top 1", (1, 2, 3)),
    ],
)
def test_size_and_channels(cli, write_model, options, shape):
    write_model("Input x 0 1 x 0=3 1=2 2=1", IDENTITY)
    cli(RUN + f"in.png -o out.npy {options}")
    assert np.load("out.npy").shape == shape


def test_an_input_layer_in_the_early_order_still_gives_the_size(cli, write_model):
    write_model("Input x 0 1 x 0=3 1=5 2=7", IDENTITY)
    cli(RUN + "in.png -o out.npy --size model")
    assert np.load("out.npy").shape == (3, 5, 7)


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "b=b.npy a.npy", "named.npz", "unnamed.npz"])
def test_several_inputs(cli, write_model, inputs):
    write_model("Input a 0 1 a", "Input b 0 1 b", "BinaryOp minus 2 1 a b y 0=1")
    np.save("a.npy", [5.0])
    np.save("b.npy", [3.0])
    np.savez("named.npz", b=[3.0], a=[5.0])
    np.savez("unnamed.npz", [5.0], [3.0])
    cli(RUN + f"{inputs} -o out.npy")
    assert np.load("out.npy").tolist() == [2.0]


def test_blob_names_reach_the_terminal_and_archives_as_plain_text(cli, write_model):
    write_model("Input x 0 1 x", "Split s 1 3 x ../a ..:a [red]\x1bc")
    assert "choose one with --blob" in cli(RUN + "in.png -o out.npy").err
    assert "[red]\\x1bc" in cli(RUN + "in.png -o out.npz").out
    with np.load("out.npz") as archive:
        assert sorted(archive) == [".._a", ".._a_", "_red__c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_top_with_labels(cli, encoding):
    np.save("in.npy", [0.5, 0.1, 0.9])
    Path("labels.txt").write_bytes("café\r\n\r\n[b]dog\x07\r\n".encode(encoding))
    result = cli(RUN + "in.npy --top 2 --labels labels.txt")
    ranked = [line.split() for line in result.out.splitlines()[-2:]]
    assert ranked == [["2", "0.9000", "[b]dog\\x07"], ["0", "0.5000", "café"]]
    assert result.err == ""


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_labels_keep_their_spaces_and_joiners(cli, end):
    labels = ["a\xa0b\xa0", "\u0645\u06cc\u200c\u0631", "\u3000", "\U0001f469\u200d\U0001f52c", "a\u202eb"]
    np.save("in.npy", [5.0, 4, 3, 2, 1])
    Path("labels.txt").write_bytes(end.join(labels).encode())
    shown = [line.partition(".0000  ")[2] for line in cli(RUN + "in.npy --labels labels.txt").out.split("\n")]
    assert shown[-6:-1] == [*labels[:4], "a\\u202eb"]


@pytest.mark.parametrize(("label", "encoding"), [("café", "cp1252"), ("柴犬", "gbk"), ("cat", "utf-16-le")])
def test_labels_that_are_not_unicode_are_refused(cli, label, encoding):
    Path("labels.txt").write_bytes(label.encode(encoding))
    result = cli(RUN + "in.png --labels labels.txt")
    assert result.status == 1
    assert "labels.txt is not Unicode" in result.err


def test_an_empty_file_of_labels_is_announced(cli):
    Path("labels.txt").write_text("\n")
    result = cli(RUN + "in.png --labels labels.txt")
    assert (result.status, result.err) == (
        0,
        "warning: labels.txt is empty, and should hold one label a line\n",
    )


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_the_work_is_done_with_a_closed_stream(cli, stream):
    with mock.patch.object(sys, stream, None):
        assert cli(RUN + "in.png -o out.png").status == 0
        assert cli(RUN + "missing.png -o out.png").status == 1
        getattr(sys, stream).close()
    np.testing.assert_array_equal(read_pixels("out.png"), PIXELS)


@pytest.mark.parametrize(("mode", "size"), [("RGB", (61, 47)), ("RGBA", (61, 47)), ("L", (2000, 1100))])
def test_size_gives_what_pillow_gives(cli, write_model, mode, size):
    write_model(f"Input x 0 1 x 0=13 1=9 2={len(mode)}", IDENTITY)
    image = Image.frombytes(mode, size, np.random.default_rng(0).bytes(size[0] * size[1] * len(mode)))
    image.save("in.tiff")
    cli(RUN + "in.tiff -o out.npy --size model --norm 1")
    expected = np.atleast_3d(image.resize((13, 9), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    difference = np.abs(np.load("out.npy") - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.01  # Pillow sums in fixed point, so a tie may round the other way


def test_a_warning_is_one_plain_line(cli):
    np.save("in.npy", [0.5, 0.1])
    Path("labels.txt").write_text("only\n")
    assert (
        cli(RUN + "in.npy --labels labels.txt").err == "warning: there are 1 labels for the 2 values of 'y'\n"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.png", "-o OUTPUT"),
        ("missing.png -o out.png", "missing.png"),
        ("m.param -o out.png", "as a picture"),
        ("empty.npy -o out.npy", "not a NumPy file"),
        ("row.npy -o out.png", "not a picture"),
        ("in.png in.png -o out.png", "too many inputs"),
        ("x=in.png x=in.png -o out.png", "more than once"),
        ("in.png -o ./in.png", "is an input"),
        ("in.png -o out.txt", "cannot tell what to write"),
        ("in.png -o nowhere/out.png", "no folder"),
        ("in.png -o out.png --blob nonesuch", "nonesuch"),
        ("in.png -o out.png --bin missing.bin", "missing.bin"),
        ("in.png -o out.png --precision fp7", "fp7"),
        ("in.png -o out.png --storage disk", "storage must be"),
        ("in.png -o out.png --mean 1,2", "--mean"),
        ("in.png -o out.png --norm 1/0", "--norm"),
        ("in.png -o out.png --size 0x4", "--size"),
        ("in.png -o out.png --size model", "--size"),
        ("in.png --labels missing.txt", "missing.txt"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(cli, arguments, cause):
    Path("empty.npy").touch()
    np.save("row.npy", [1.0, 2.0])
    Path("out.png").write_bytes(b"older")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(RUN + arguments)
    assert result.status == 1
    assert result.err.startswith("error: ")
    assert cause in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
