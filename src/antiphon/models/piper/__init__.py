"""Piper voices, run by ONNX Runtime."""
