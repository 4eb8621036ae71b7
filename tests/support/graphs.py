"""Draws graphs of picture-like blobs, with branches that meet again."""

from collections import Counter

from hypothesis import strategies as st

from pyncnn_vk.model import LayerSpec

CHANNELS = st.sampled_from((3, 4, 6, 8, 16, 24, 33))
SIDES = st.integers(3, 11)


class RandomGraph:
    def __init__(self, draw, sides):
        self.draw = draw
        self.specs = []
        self.shapes = {"in0": (draw(CHANNELS), draw(sides), draw(sides))}

    @property
    def outputs(self):
        read = {blob for spec in self.specs for blob in spec.inputs}
        return [blob for blob in self.shapes if blob not in read]

    def with_splits(self):
        """ncnn wants each reader of a blob to have a copy of its own."""
        readers = Counter(blob for spec in self.specs for blob in spec.inputs)
        copies = {blob: [f"{blob}_{n}" for n in range(count)] for blob, count in readers.items() if count > 1}
        splits = {
            blob: LayerSpec("Split", f"split_{blob}", (blob,), tuple(c), {}) for blob, c in copies.items()
        }
        specs = [splits["in0"]] if "in0" in splits else []
        for spec in self.specs:
            inputs = tuple(copies[blob].pop() if blob in copies else blob for blob in spec.inputs)
            specs.append(LayerSpec(spec.type, spec.name, inputs, spec.outputs, spec.params))
            specs += [splits[blob] for blob in spec.outputs if blob in splits]
        return specs

    def add(self, layer_type, params, inputs, *shapes):
        names = tuple(f"blob{len(self.shapes) + n}" for n in range(len(shapes)))
        self.specs.append(LayerSpec(layer_type, f"layer{len(self.specs)}", tuple(inputs), names, params))
        self.shapes.update(zip(names, shapes, strict=True))
        return names[0]

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def blob(self, fits=lambda shape: True):
        """Hypothesis favours the first choice, which is the newest blob."""
        return self.pick(*[blob for blob, shape in reversed(self.shapes.items()) if fits(shape)])


def convolution(g, x, c, h, w):
    outputs, kernel, stride = g.draw(CHANNELS), g.pick(1, 3), g.pick(1, 1, 2)
    params = {
        0: outputs,
        1: kernel,
        3: stride,
        4: kernel // 2,
        5: 1,
        6: outputs * c * kernel**2,
        9: g.pick(0, 1),
    }
    g.add("Convolution", params, [x], (outputs, (h - 1) // stride + 1, (w - 1) // stride + 1))


def depthwise(g, x, c, h, w):
    g.add("ConvolutionDepthWise", {0: c, 1: 3, 4: 1, 5: 1, 6: c * 9, 7: c}, [x], (c, h, w))


def pooling(g, x, c, h, w):
    g.add("Pooling", {0: g.pick(0, 1), 1: 3, 3: 1, 5: 1}, [x], (c, h, w))


def activation(g, x, *shape):
    g.add(g.pick("ReLU", "Sigmoid", "Swish", "TanH", "HardSwish"), {}, [x], shape)


def join(g, x, *shape):
    g.add(*g.pick(("BinaryOp", {0: 0}), ("Eltwise", {0: 2})), [x, g.blob(shape.__eq__)], shape)


def concatenation(g, x, *shape):
    axis = g.pick(0, 0, 1, 2)

    def others(shape):
        return shape[:axis] + shape[axis + 1 :]

    parts = [x] + [g.blob(lambda other: others(other) == others(shape)) for _ in range(g.pick(1, 2))]
    extent = sum(g.shapes[part][axis] for part in parts)
    g.add("Concat", {0: axis}, parts, (*shape[:axis], extent, *shape[axis + 1 :]))


def halves(g, x, c, h, w):
    if c > 1:
        g.add("Slice", {0: [c // 2, -233]}, [x], (c // 2, h, w), (c - c // 2, h, w))


def shuffle(g, x, c, h, w):
    g.add("ShuffleChannel", {0: 2 - c % 2}, [x], (c, h, w))


def excitation(g, x, c, h, w):
    mean = g.add("Pooling", {0: 1, 7: 1, 8: 1}, [x], (c, 1, 1))
    gate = g.add("Convolution", {0: c, 1: 1, 5: 1, 6: c * c, 9: 4}, [mean], (c, 1, 1))
    g.add("BinaryOp", {0: 2}, [x, gate], (c, h, w))


def enlargement(g, x, c, h, w):
    if h * w > 150:
        return
    if c % 4 == 0 and g.pick(True, False):
        g.add("PixelShuffle", {0: 2}, [x], (c // 4, 2 * h, 2 * w))
    elif g.pick(True, False):
        g.add("Deconvolution", {0: 5, 1: 4, 3: 2, 4: 1, 5: 1, 6: 80 * c}, [x], (5, 2 * h, 2 * w))
    else:
        g.add("Interp", {0: g.pick(1, 2) if min(h, w) > 1 else 1, 1: 2.0, 2: 2.0}, [x], (c, 2 * h, 2 * w))


def remap(g, x, c, h, w):
    layer_type, params, shape = g.pick(
        ("Permute", {0: 3}, (h, w, c)),
        ("Reshape", {0: c, 1: h, 2: w}, (w, h, c)),
        ("Padding", {0: 1, 3: 2, 5: 0.5}, (c, h + 1, w + 2)),
        ("Softmax", {0: 0, 1: 1}, (c, h, w)),
    )
    g.add(layer_type, params, [x], shape)


STEPS = (
    *(convolution, activation, join, concatenation) * 2,
    *(depthwise, pooling, halves, shuffle, excitation, enlargement, remap),
)


@st.composite
def graphs(draw, layers, sides=SIDES):
    graph = RandomGraph(draw, sides)
    while len(graph.specs) < layers:
        blob = graph.blob()
        draw(st.sampled_from(STEPS))(graph, blob, *graph.shapes[blob])
    return graph


def written_graph(text):
    """A .param from unnamed layers between semicolons. Its input is `x`."""
    lines = ["Input 0 1 x", *map(str.strip, text.split(";"))]
    blobs = sum(int(line.split()[2]) for line in lines)
    named = [line.replace(" ", f" layer{n} ", 1) for n, line in enumerate(lines)]
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *named]).encode()
