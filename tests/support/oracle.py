"""The ncnn wheel as an oracle. It can crash or hang on odd models, so it lives in a child process."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

TIMEOUT_SECONDS = 120
NO_BATCH_AXIS = 233
# Each of these costs precision, even on x86.
DISABLED_OPTIONS = (
    "lightmode",
    "use_bf16_packed",
    "use_bf16_storage",
    "use_fp16_arithmetic",
    "use_fp16_packed",
    "use_fp16_storage",
    "use_packing_layout",
    "use_sgemm_convolution",
    "use_vulkan_compute",
    "use_winograd_convolution",
)


class OracleError(Exception):
    """ncnn refused the model, crashed or hung."""


class Oracle:
    def __init__(self):
        self._child = None

    def run(self, param, weights, inputs, outputs, *, batch=False):
        """The named blobs, as ncnn computes them from the bytes of a .param and a .bin."""
        if self._child is None:
            command = [sys.executable, __file__]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        watchdog = threading.Timer(TIMEOUT_SECONDS, self._child.kill)
        watchdog.start()
        try:
            pickle.dump((param, weights, inputs, list(outputs), batch), self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            raise OracleError(f"ncnn crashed or hung on:\n{param.decode(errors='replace')}") from None
        finally:
            watchdog.cancel()
        if isinstance(reply, str):
            raise OracleError(f"{reply} on:\n{param.decode(errors='replace')}")
        return reply

    def close(self):
        child, self._child = self._child, None
        if child is not None:
            child.kill()
            with contextlib.suppress(OSError), child:
                pass  # leaving the block closes the pipes and reaps the child


oracle = Oracle()
atexit.register(oracle.close)


def _expect_success(status, action):
    if status != 0:
        raise OracleError(f"ncnn returned {status} when asked to {action}")


def _infer(param, weights, inputs, outputs, batch):
    import ncnn

    net = ncnn.Net()
    for option in DISABLED_OPTIONS:
        setattr(net.opt, option, False)
    net.opt.num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        param_path, bin_path = Path(folder, "model.param"), Path(folder, "model.bin")
        param_path.write_bytes(param)
        bin_path.write_bytes(weights)
        _expect_success(net.load_param(str(param_path)), "load the graph")
        _expect_success(net.load_model(str(bin_path)), "load the weights")

    batch_index = 0 if batch else NO_BATCH_AXIS
    results = {}
    with net.create_extractor() as extractor:
        for name, array in inputs.items():
            # A Mat borrows the buffer and ignores its strides and type.
            dense = np.array(array, np.int32 if array.dtype.kind in "iu" else np.float32, order="C")
            blob = ncnn.Mat(dense, batch_index=batch_index).clone()
            _expect_success(extractor.input(name, blob), f"take {name}")
        for name in outputs:
            status, blob = extractor.extract(name)
            _expect_success(status, f"extract {name}")
            empty = np.zeros(0, np.float32)
            results[name] = empty if blob.empty() else blob.numpy(batch_index=batch_index).copy()
    return results


def _serve():
    # Whatever ncnn prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = _infer(*request)
        except OracleError as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
