"""Pruning, distillation, quantisation and ONNX."""
