"""The job that times torchvision's form of eight architectures at PyTorch's best."""

import copy
from typing import Any

from benchmarks.jobs import median_ms
from benchmarks.worker import Steps

ARCHITECTURES = {
    "squeezenet": "squeezenet1_1",
    "mobilenet_v2": "mobilenet_v2",
    "shufflenet_v2": "shufflenet_v2_x1_0",
    "efficientnet_b0": "efficientnet_b0",
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "vgg16": "vgg16",
    "vision_transformer": "vit_b_32",
}


def time_all(shapes: dict[str, list[int]], seconds: float) -> Steps:
    import torch

    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        yield {name: _time(torch, ARCHITECTURES[name], shape, seconds) for name, shape in shapes.items()}


def _time(torch: Any, architecture: str, shape: list[int], seconds: float) -> float:
    """fp16, channels last, batch norms folded, and one CUDA graph from pinned memory to pinned memory."""
    import torchvision
    from torch.fx.experimental.optimization import fuse

    torch.manual_seed(0)
    with torch.device("cuda"):
        if architecture.startswith("vit"):
            exact = torchvision.models.get_model(architecture, image_size=shape[-1]).eval()
            torch.nn.init.normal_(exact.heads.head.weight, std=0.02)  # it starts as zeros
        else:
            exact = fuse(torchvision.models.get_model(architecture).eval())
    model = copy.deepcopy(exact).half().to(memory_format=torch.channels_last)
    x = torch.rand(1, *shape)
    staged, result = x.clone().pin_memory(), torch.empty(1, 1000).pin_memory()

    def forward() -> None:
        on_device = staged.to("cuda", non_blocking=True).to(torch.half, memory_format=torch.channels_last)
        result.copy_(model(on_device).float(), non_blocking=True)

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward()
    array, staged_array, result_array = x.numpy(), staged.numpy(), result.numpy()

    def run() -> object:
        staged_array[...] = array
        graph.replay()
        torch.cuda.synchronize()
        return result_array.copy()

    milliseconds = median_ms(run, seconds)
    torch.backends.cudnn.benchmark = False
    expected = exact(x.cuda()).cpu()
    torch.backends.cudnn.benchmark = True
    # Untrained, some of these give results too small for fp16; hence the floor.
    if (result - expected).norm() > 5e-2 * max(expected.norm(), 1e-2):
        raise RuntimeError(f"PyTorch's {architecture} is wrong in fp16")
    return milliseconds
