"""Trained weights, stored as ONNX graphs and plain arrays."""
