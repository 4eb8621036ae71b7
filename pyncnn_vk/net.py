"""Net: a loaded model, and the calls that run it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from .backends.devices import check_device, means_numpy, open_ahead
from .errors import InputError
from .options import CallOptions, Options, Precision, StorageMode

# The rest of the package is imported within `load`, while another thread opens the device.
if TYPE_CHECKING:
    from concurrent.futures import Future

    from .array_types import Array, Shape
    from .layers.loading.user_defined import CustomLayers
    from .model import Source
    from .planning.lazy_model import LazyModel
    from .planning.planner import Inputs, Pictures, Planner
    from .runtime.interface import Backend

Resident = bool | Iterable[str]
Results = dict[str, Any]  # arrays, and a DeviceArray for each resident blob


class Net:
    """An ncnn model on a device. Make one with `Net.load`; any number of threads may share it."""

    def __init__(self, model: LazyModel, backend: Backend, device: str) -> None:
        from .planning.planner import Planner
        from .planning.submissions import Submissions

        self._planner = Planner(model, backend)
        self._submissions = Submissions(self._planner)
        self._device = device
        self._default_outputs = model.outline.output_names
        self._load_again: Callable[..., Net] | None = None

    @classmethod
    def load(
        cls,
        param: Source,
        weights: Source | None = None,
        *,
        device: int | str = "auto",
        precision: Precision = "auto",
        max_elempack: int | None = None,
        storage: StorageMode = "buffer",
        fuse: bool = True,
        layers: CustomLayers | None = None,
        allow_unused_weights: bool = False,
        tune: bool | float = False,
    ) -> Net:
        """Loads a .param or .param.bin and its .bin, each given as a path or as bytes.

        `weights` defaults to the .bin beside `param`. `device` is "auto", "vulkan", "cpu", an index or part
        of a name from `devices()`. `layers` defines custom layer types, by name: see `pyncnn_vk.custom`.
        `allow_unused_weights` takes a .bin that is too long, as it is after cutting off the last layers.
        `tune` times the kernels in the first run, for a minute or so many seconds, and remembers the winners.
        """
        options = Options(
            precision=precision, max_elempack=max_elempack, storage=storage, fuse=fuse, tune=tune
        )
        check_device(device)
        open_ahead(device)
        from .backends.opening import open_backend
        from .planning import checks, submissions  # noqa: F401  (it is needed once the device is open)
        from .planning.lazy_model import ModelFiles

        if layers is not None:
            checks.check_custom_layers(layers)
        files = ModelFiles(param, weights)
        model = files.open(layers, allow_unused_weights, uses_cache=not means_numpy(device))
        net = cls(model, *open_backend(device, options, model.digest))
        keywords = {"device": device, "layers": None if layers is None else dict(layers), **vars(options)}
        keywords["allow_unused_weights"] = allow_unused_weights
        net._load_again = partial(cls.load, files.param, files.weights, **keywords)
        return net

    def __reduce__(self) -> tuple[Callable[[], Net], tuple[()]]:
        """A pickle is a call of `load` on the files' contents, so that any later release opens it."""
        return loader_of(self), ()

    @property
    def input_names(self) -> list[str]:
        return list(self._planner.outline.input_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._default_outputs)

    @property
    def input_shapes(self) -> dict[str, Shape | None]:
        """The shape that the file suggests for each input, if any. Other shapes may work as well."""
        return dict(zip(self.input_names, self._planner.outline.input_shapes, strict=True))

    @property
    def device(self) -> str:
        """The Vulkan device's name, or "cpu" for NumPy."""
        return self._device

    @overload
    def extract(
        self,
        output: str,
        inputs: Inputs,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Literal[False] = False,
    ) -> Array: ...

    @overload
    def extract(
        self,
        output: str,
        inputs: Inputs,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Resident,
    ) -> Any: ...

    def extract(
        self,
        output: str,
        inputs: Inputs,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Resident = False,
    ) -> Any:
        """Computes one blob. `inputs` is a dict by blob name, or a bare array for a single input."""
        return self._planner.run(inputs, CallOptions((output,), batch, pictures, _names(resident)))[0]

    def run(
        self,
        inputs: Inputs,
        outputs: Iterable[str] | None = None,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Resident = False,
    ) -> Results:
        """Computes several blobs in one pass; by default, the model's outputs.

        With `batch`, the first axis of every input and output is the batch. `pictures` names the blobs that
        are given or wanted as uint8 (h, w, c); see `Picture`. `resident` names the results that stay on the
        device, each as a `DeviceArray`; True means all.
        """
        options = CallOptions(self._wanted(outputs), batch, pictures, _names(resident))
        return dict(zip(options.wanted, self._planner.run(inputs, options)))  # noqa: B905 (the keyword is slow)

    def stream(
        self,
        items: Iterable[Inputs],
        outputs: Iterable[str] | None = None,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Resident = False,
    ) -> Generator[Results, None, None]:
        """Yields what `run` gives for each item, in order, while the device works on the next ones.

        An item has been copied before the next is asked for, so `items` may refill one buffer. It reads
        ahead, so a caller whose next item depends on a result needs `run` or `submit`.
        """
        from .planning.streams import in_order

        if isinstance(items, Mapping) or not hasattr(items, "__iter__"):
            raise InputError(f"stream takes an iterable of what run takes, not one {type(items).__name__}.")
        options = CallOptions(self._wanted(outputs), batch, pictures, _names(resident))
        return _named(in_order(iter(items), partial(self._planner.start, call=options)), options.wanted)

    def submit(
        self,
        inputs: Inputs,
        outputs: Iterable[str] | None = None,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
        resident: Resident = False,
    ) -> Future[Results]:
        """Copies the inputs, and returns a Future of what `run` gives or raises for them.

        Submitted calls run in order, and overlap as those of `stream` do. `asyncio.wrap_future` awaits one.
        """
        options = CallOptions(self._wanted(outputs), batch, pictures, _names(resident))
        return self._submissions.submit(inputs, options)

    def _wanted(self, outputs: Iterable[str] | None) -> tuple[str, ...]:
        if outputs is None:
            return self._default_outputs
        # A value that cannot be iterated is taken for one name, so that the check of names refuses it.
        return (outputs,) if isinstance(outputs, str) or not hasattr(outputs, "__iter__") else tuple(outputs)  # type: ignore[return-value]

    def close(self) -> None:
        """Frees the device's resources, at once or after the submitted calls. Results stay valid."""
        self._submissions.close()

    def __enter__(self) -> Net:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Net {self.input_names} -> {self.output_names} on {self._device}>"


def _names(resident: Any) -> Any:
    if resident is False or not hasattr(resident, "__iter__"):
        return resident
    return (resident,) if isinstance(resident, str) else tuple(resident)


def _named(runs: Generator[list[Any], None, None], names: tuple[str, ...]) -> Generator[Results, None, None]:
    with closing(runs):
        yield from map(dict, map(partial(zip, names), runs))


def planner_of(net: Net) -> Planner:
    """For the rest of this package: the model, the back end and the runners behind a Net."""
    return net._planner


def loader_of(net: Net) -> Callable[..., Net]:
    """For the rest of this package: a picklable call that loads the Net anew. Keywords replace its own."""
    assert net._load_again
    return net._load_again
