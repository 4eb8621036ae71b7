"""From ONNX and TorchScript to ncnn's files, through pnnx."""
