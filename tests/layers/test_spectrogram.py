import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.harness import (
    assert_close,
    build_model,
    check_layer,
    covers,
    half,
    load,
    run_layer,
    single_layer,
)

choices = st.integers(0, 2)


@st.composite
def transforms(draw):
    """The parameters that both directions share."""
    n_fft = draw(st.sampled_from((16, 9, 4, 20, 5, 32)))
    params = {0: n_fft, 1: draw(choices), 4: draw(choices), 7: draw(choices)}
    optional = {2: st.integers(1, n_fft + 3), 3: st.integers(2, n_fft), 5: st.integers(0, 1)}
    return params | draw(st.fixed_dictionaries({}, optional=optional))


@covers("Spectrogram")
@given(st.data(), transforms(), st.fixed_dictionaries({}, optional={6: choices, 8: st.integers(0, 1)}))
def test_spectrogram(data, params, more):
    check_layer(data, "Spectrogram", params | more, [(params[0] + data.draw(st.integers(0, 60)),)])


@covers("InverseSpectrogram")
@given(st.data(), transforms(), st.booleans(), st.integers(2, 9))
def test_inverse_spectrogram(data, params, onesided, frames):
    bins = params[0] // 2 + 1 if onesided else params[0]
    check_layer(data, "InverseSpectrogram", params, [(bins, frames, 2)])


def test_a_long_frame_matches_the_fft_and_inverts():
    signal = np.random.default_rng(0).uniform(-1, 1, 4000).astype(np.float32)
    params = {0: 400, 2: 160, 4: 1}
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, 200, "reflect"), 400)[::160]
    truth = np.fft.rfft(frames * np.hanning(401)[:-1]).T
    (spectrum,) = run_layer("Spectrogram", params, signal)
    assert_close(spectrum, np.stack([truth.real, truth.imag], -1))
    assert_close(run_layer("InverseSpectrogram", params | {1: 1}, spectrum)[0], signal)


@pytest.mark.parametrize("layer_type", ["Spectrogram", "InverseSpectrogram"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: 0}, "n_fft"),
        ({0: 2**20}, "n_fft"),
        ({0: 3}, "hoplen"),
        ({2: 2**30}, "hoplen"),
        ({3: 9}, "winlen"),
        ({3: 1, 4: 1}, "nothing through"),
        ({1: 3}, r"\(key 1\) is 3"),
        ({4: 3}, "window_type"),
        ({5: 2}, "center"),
        ({7: -1}, "normalized"),
    ],
)
def test_senseless_parameters(layer_type, change, message):
    with pytest.raises(ModelError, match=message):
        run_layer(layer_type, {0: 8} | change, np.ones(20))


@pytest.mark.parametrize(
    ("layer_type", "change", "shape", "message"),
    [
        ("Spectrogram", {}, (2, 20), r"shape \(w\)"),
        ("Spectrogram", {}, (4,), "reflect padding"),
        ("Spectrogram", {5: 0}, (7,), "do not fill a frame"),
        ("InverseSpectrogram", {}, (6, 3, 2), "5 or 8"),
        ("InverseSpectrogram", {}, (5, 3, 3), "5 or 8"),
        ("InverseSpectrogram", {}, (5, 1, 2), "leave nothing"),
    ],
)
def test_inputs_that_do_not_fit(layer_type, change, shape, message):
    with pytest.raises(InputError, match=message):
        run_layer(layer_type, {0: 8} | change, np.ones(shape))


@pytest.mark.vulkan
def test_quiet_bins_survive_fp16():
    phases = 2 * np.pi * np.arange(256) / 64
    signal = np.sin(5 * phases) + 1e-4 * np.sin(21 * phases)
    model = build_model([single_layer("Spectrogram", {0: 64, 1: 2, 5: 0})], ["in0"])
    power = load(*model, precision=half()).extract("out0", signal)
    np.testing.assert_allclose(power[21], (32 * 1e-4) ** 2, rtol=1e-2)
