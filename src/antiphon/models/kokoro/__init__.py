"""Kokoro, run by ONNX Runtime."""
