"""Pruned and quantised ONNX models, measured and gated."""
