"""What model families share while they load: checkpoints, the memory budget and ONNX graphs."""
