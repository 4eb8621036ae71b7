import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

# Every example compiles shaders, so the default is small; raise it to search harder.
settings.register_profile(
    "pyncnn_vk",
    max_examples=int(os.environ.get("PYNCNN_VK_TEST_EXAMPLES", "12")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    # Shrinking compiles hundreds of shaders more, so it is asked for.
    phases=list(Phase) if os.environ.get("PYNCNN_VK_TEST_SHRINK") else [Phase.explicit, Phase.generate],
)
settings.load_profile("pyncnn_vk")
# Hypothesis also draws the constants of whichever modules are imported, so that examples would depend on
# the order of the tests and on unrelated edits.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption(
        "--reference-only",
        action="store_true",
        help="check layers on NumPy against ncnn, and leave out their Vulkan half",
    )


def pytest_configure(config):
    if config.getoption("--reference-only"):
        from support import harness

        harness.reference_only = True


@pytest.fixture(scope="session", autouse=True)
def temporary_pipeline_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYNCNN_VK_CACHE_DIR", folder)
        # Many tests alter the compiler, and must neither get another test's plans nor leave theirs behind.
        patch.setenv("PYNCNN_VK_PLAN_CACHE_MB", "0")
        yield


@pytest.fixture(scope="session", autouse=True)
def compilations_are_kept():
    from support.kernels import keep_compilations

    with pytest.MonkeyPatch.context() as patch:
        keep_compilations(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def bounds_are_checked():
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYNCNN_VK_TEST_BOUNDS"):
            from support.bounds import check_bounds

            check_bounds(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def kernels_of_a_gpu():
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYNCNN_VK_TEST_AS_GPU"):
            from support.gpus import pose_as_a_gpu

            pose_as_a_gpu(patch)
        yield


@pytest.fixture
def ctrl_c():
    """Lets SIGINT interrupt, as in a terminal. A shell starts a background job with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def no_validation_messages():
    if os.environ.get("PYNCNN_VK_VALIDATE") != "1":
        yield
        return
    from pyncnn_vk.gpu import validation_messages

    earlier = len(validation_messages())
    yield
    messages = validation_messages()[earlier:]
    assert not messages, "the validation layer reported:\n" + "\n".join(map(str, messages))


@pytest.fixture(autouse=True)
def no_fast_path_fails():
    """The kernels that stand in for a broken one would let its tests pass."""
    from pyncnn_vk.autotune import verdicts

    earlier = len(verdicts.announced)
    yield
    assert not [(name, fault.problem) for (_, name), fault in verdicts.announced.items()][earlier:]


@pytest.fixture(params=["fp32", "half"])
def precision(request):
    from support.harness import half

    return half() if request.param == "half" else request.param


@pytest.fixture(scope="session")
def corpus(pytestconfig):
    named = os.environ.get("NCNN_CORPUS")
    folder = Path(named) if named else pytestconfig.rootpath.parent / "shared" / "corpus"
    if not (folder / "manifest.json").is_file():
        pytest.skip(f"no model corpus at {folder}; set NCNN_CORPUS")
    return folder
