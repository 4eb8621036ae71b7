"""The most that a model may ask for. Each limit lies well above real models; docs/limits.md lists them."""

PARAM_BYTES = 32 << 20
WEIGHT_BYTES = 32 << 30
LAYERS = 100_000
RANDOM_WEIGHTS = 1 << 31  # values in all; no file's length bounds them

# Shaders index with 32-bit ints. The margin is for grids and packs, which are rounded up.
TENSOR_VALUES = (1 << 31) - (1 << 24)
# Of a picture file, or an upscaled picture: whatever `upscale` makes can be read again.
PICTURE_PIXELS = TENSOR_VALUES
# Of a kernel, stride, dilation, pad or resized axis. float32 tells no more positions apart.
LENGTH = 1 << 24
# The taps that a pooling window may have beyond twice the length of its axis.
SPARE_TAPS = 256

EXPRESSION_TERMS = 128  # bounds the depth of nesting too; ncnn's strings of 255 bytes hold no more
FOURIER_FRAME = 1 << 14  # the waves take its square in memory
REGION_BINS = 1024  # along one axis, and likewise for the samples of a bin
PYRAMID_HEIGHT = 15  # one more level has over 2**30 bins
