"""From ONNX, TorchScript and .pt2 files to ncnn's files, checked against the original."""
