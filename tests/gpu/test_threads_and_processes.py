"""Nets among threads, signals, forks, exits and other processes."""

import gc
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pyncnn_vk import InputError, Net, gpu, workers
from pyncnn_vk.net import planner_of
from support import doubling, driver, harness
from support.doubling import POOLED, SMALL, check
from support.processes import finish, run_python, start_python

pytestmark = pytest.mark.vulkan

THREADS = 8
PRELUDE = """
    import contextlib, gc, os, signal, threading, time
    import numpy as np
    import pyncnn_vk
    from pyncnn_vk.gpu import glsl
    from pyncnn_vk.gpu.api import vk
    from support.doubling import PARAM, POOLED, SMALL, WEIGHTS, check, load, sample

    def before(call, action):
        real = getattr(vk, call)
        setattr(vk, call, lambda *arguments: (action(), real(*arguments))[1])
"""


def on_threads(work):
    """`work(number)` on all the threads at once, which are switched as often as can be."""
    start = threading.Barrier(THREADS)

    def together(number):
        start.wait()
        return work(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(together, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def assert_clean(done, output=""):
    assert (done.returncode, done.stderr, done.stdout) == (0, "", output)


@pytest.mark.parametrize("net_count", [1, 4])
def test_threads_get_the_bits_that_one_thread_gets(net_count):
    model = harness.build_model([harness.single_layer("Convolution", {0: 8, 1: 3, 4: 1, 6: 216})], ["in0"])
    rng = np.random.default_rng(0)
    # The shapes make the workspace grow while others run, and the last has a pooled result.
    inputs = [harness.random_array(rng, (3, side, side)) for side in (9, 30, 96) * 3]
    alone = harness.load(*model, precision="fp32")
    expected = [alone.extract("out0", x) for x in inputs]
    harness.assert_close(expected[2], harness.load(*model, device="cpu").extract("out0", inputs[2]))
    nets = [harness.load(*model, precision="fp32") for _ in range(net_count)]

    def work(number):
        order = np.random.default_rng(number).permutation(len(inputs))
        return [(index, nets[number % net_count].extract("out0", inputs[index])) for index in order]

    for index, result in itertools.chain(*on_threads(work)):
        assert result.tobytes() == expected[index].tobytes()
    assert gc.isenabled()


def test_other_threads_run_while_one_waits_for_the_device(monkeypatch):
    net = doubling.load()
    check(net, POOLED)
    ticks, seen, stop = [0], [], threading.Event()

    def tick():
        while not stop.wait(1e-5):
            ticks[0] += 1

    def wait(real, *arguments):
        earlier = ticks[0]
        result = real(*arguments)
        seen.append(ticks[0] > earlier)
        return result

    for call in ("vkGetFenceStatus", "vkWaitForFences"):
        driver.wrap(monkeypatch, call, wait)
    interval, deadline = sys.getswitchinterval(), time.monotonic() + 20
    sys.setswitchinterval(1000)  # now the interpreter's lock changes hands only where it is given up
    try:
        threading.Thread(target=tick, daemon=True).start()
        while not any(seen) and time.monotonic() < deadline:
            check(net, POOLED)
    finally:
        stop.set()
        sys.setswitchinterval(interval)
    assert any(seen)


@pytest.mark.parametrize("runs_before", [0, 1, 20])
def test_runs_that_race_with_close_are_right_or_refused(monkeypatch, runs_before):
    driver.forget_devices(monkeypatch)
    net, runs = doubling.load(), threading.Semaphore(0)

    def work(number):
        if number < 2:
            for _ in range(runs_before):
                assert runs.acquire(timeout=60)
            runs.release(runs_before + 1)  # the other closer may still be counting
            return net.close()
        with pytest.raises(InputError, match="closed"):
            for seed in itertools.count():
                check(net, (4, 128, 128 + (number + seed) % 3), seed)
                runs.release()

    on_threads(work)
    gc.collect()  # of the errors' tracebacks
    device = planner_of(net).backend.device
    device.close()  # an upload that came after `close` leaves the device's staging buffer
    assert device.allocated_bytes == 0


def test_leaving_a_with_block_by_an_error_or_dropping_a_net_frees_its_memory(monkeypatch):
    driver.pretend_memory(monkeypatch, *driver.UNIFIED_UNCACHED)
    with pytest.raises(ZeroDivisionError), doubling.load() as net:
        results = [check(net, POOLED)]
        device = planner_of(net).backend.device
        assert device.allocated_bytes > 0
        raise ZeroDivisionError
    assert device.allocated_bytes == 0
    results.append(check(doubling.load(), POOLED))
    assert device.allocated_bytes == 0
    assert all(np.array_equal(y, doubling.sample(POOLED)[1]) for y in results)


def test_host_work_is_in_order_and_has_stopped_when_it_fails():
    assert workers.in_parallel(lambda n: n * n, range(50)) == [n * n for n in range(50)]
    for failing in range(2):
        running = set()

        def work(number, failing=failing, running=running):
            running.add(number)
            time.sleep(0.002 if number == failing else 0.01)
            running.remove(number)
            if number == failing:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            workers.in_parallel(work, range(8))
        assert not running


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
class TestSignals:
    def test_ctrl_c_while_compiling_and_while_running_leaves_the_net_usable(self):
        script = """
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
            armed = set()

            def pause(phase):
                if phase in armed:
                    armed.remove(phase)
                    print(phase, flush=True)
                    os.read(armed_pipe, 1)  # until the signal has come, whichever thread this is

            def arm(phase):
                global armed_pipe
                armed_pipe, end = os.pipe()
                os.set_blocking(end, False)
                signal.set_wakeup_fd(end)
                armed.add(phase)

            before("vkCreateComputePipelines", lambda: pause("compiling"))
            for call in ("vkGetFenceStatus", "vkWaitForFences"):
                before(call, lambda: pause("running"))
            net = load()
            for seed, phase in enumerate(["compiling", "running"]):
                arm(phase)
                try:
                    check(net, POOLED, 9)
                except KeyboardInterrupt:
                    check(net, POOLED, seed)
                    print("interrupted", gc.isenabled(), flush=True)
            arm("running")
            check(net, POOLED)
        """
        process = start_python(PRELUDE, script)
        try:
            for number, phase in enumerate(["compiling", "running", "running"]):
                assert process.stdout.readline() == f"{phase}\n"
                process.send_signal(signal.SIGINT)
                if number < 2:
                    assert process.stdout.readline() == "interrupted True\n"
        finally:
            done = finish(process)
        assert done.returncode == -signal.SIGINT
        assert done.stderr.count("Traceback") == 1 and done.stderr.endswith("KeyboardInterrupt\n")

    def test_a_signal_handler_may_close_the_net_that_it_interrupts(self):
        script = """
            signal.signal(signal.SIGTERM, lambda *_: net.close())
            for call in ("vkCreatePipelineLayout", "vkQueueSubmit"):
                net = load()
                real = getattr(vk, call)
                before(call, lambda: signal.raise_signal(signal.SIGTERM))
                check(net, POOLED)
                setattr(vk, call, real)
                try:
                    check(net, POOLED)
                except pyncnn_vk.InputError as error:
                    print("closed" in str(error))
        """
        assert_clean(run_python(PRELUDE, script), "True\nTrue\n")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_a_net_is_busy_gets_errors_and_exits():
    script = """
        import warnings
        from pyncnn_vk.backends.vulkan import VulkanBackend
        warnings.simplefilter("ignore")
        net = load()
        kept = check(net, POOLED)
        busy, forked = threading.Barrier(3), threading.Event()

        def pause():
            busy.wait()
            forked.wait()

        # One thread holds the lock for runs, and one the lock for making runners.
        submit, prepare = vk.vkQueueSubmit, VulkanBackend.runner
        before("vkQueueSubmit", pause)
        VulkanBackend.runner = lambda *arguments: (pause(), prepare(*arguments))[1]
        calls = [lambda: check(net, POOLED), lambda: net.run(np.zeros((1, *SMALL)), batch=True)]
        threads = [threading.Thread(target=call) for call in calls]
        for thread in threads:
            thread.start()
        busy.wait()
        vk.vkQueueSubmit, VulkanBackend.runner = submit, prepare

        if os.fork() == 0:
            signal.alarm(60)
            for use in (lambda: check(net, POOLED), lambda: check(net, SMALL), load):
                try:
                    use()
                except pyncnn_vk.DeviceError as error:
                    print("spawn" in str(error))
            net.close()
            check(pyncnn_vk.Net.load(PARAM, WEIGHTS))  # on NumPy
            print(gc.isenabled(), np.array_equal(kept, sample(POOLED)[1]))
            sys.exit()
        print(os.wait()[1])
        forked.set()
        for thread in threads:
            thread.join()
        check(net, POOLED, 1)
    """
    assert_clean(run_python(PRELUDE, script), "True\nTrue\nTrue\nTrue True\n0\n")


def test_exit_is_clean_with_live_nets_arrays_threads_and_late_callers():
    first = """
        import atexit
        # Registered before the package's own handler, so it runs after it.
        atexit.register(lambda: (busy.close(), check(idle, SMALL, 1), print("late call")))
    """
    script = """
        idle, busy, compiling = load(), load(), load()
        kept = [check(idle), check(idle, POOLED), check(load(), POOLED)]
        started = threading.Barrier(3)

        def work(net, shapes):
            check(net)
            started.wait()
            with contextlib.suppress(pyncnn_vk.InputError):  # it is closed meanwhile
                for shape in shapes:
                    check(net, shape)

        class Owner:
            def __del__(self, net=compiling):
                net.close()

        owner = Owner()
        for job in [(busy, iter(lambda: POOLED, None)), (compiling, ((4, 1, n) for n in range(2, 10**9)))]:
            threading.Thread(target=work, args=job, daemon=True).start()
        started.wait()
        time.sleep(0.05)
    """
    assert_clean(run_python(first, PRELUDE, script), "late call\n")


def test_processes_share_the_disk_cache_and_survive_its_damage(tmp_path):
    def start(*script):
        return start_python(PRELUDE, *script, "check(load())", PYNCNN_VK_CACHE_DIR=str(tmp_path))

    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    for process in [start(), start()]:
        assert_clean(finish(process))
    sound = files()
    assert {path.parent.name for path in sound} == {"findings", "spirv", "pipelines"}
    assert len(list(tmp_path.glob("pipelines/*"))) == 1
    no_compiler = """
        glsl.compiler().compile = None
        real = vk.vkCreatePipelineCache
        vk.vkCreatePipelineCache = lambda *call: (print(call[1].initialDataSize > 0), real(*call))[1]
    """
    assert_clean(finish(start(no_compiler)), "True\n")

    for path, data in sound.items():
        path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    damaged = files()
    assert_clean(finish(start()))
    assert all(data != damaged[path] for path, data in files().items())


def test_a_read_only_cache_is_read_and_not_missed(monkeypatch, tmp_path):
    def refuse(*arguments, **keywords):
        raise PermissionError("read-only file system")  # permission bits would not stop root

    def fresh_run(shape):
        driver.forget_devices(monkeypatch)
        with Net.load(doubling.PARAM, doubling.WEIGHTS, device="vulkan", precision="fp32") as net:
            check(net, shape)

    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path))
    fresh_run(SMALL)
    stored = sorted(tmp_path.rglob("*"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "utime", refuse)
        for method in ("write_bytes", "mkdir", "unlink", "replace"):
            patch.setattr(type(tmp_path), method, refuse)
        fresh_run((4, 7))  # a shader that is not there yet
        patch.setattr(gpu.compiler(), "compile", None)
        fresh_run(SMALL)
    assert sorted(tmp_path.rglob("*")) == stored
