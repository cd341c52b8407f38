"""Fitted models as ONNX graphs. Tensors in a graph are [rows, ...]."""
