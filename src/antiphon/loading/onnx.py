"""Opens ONNX graphs so that they share the cores with everything else."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime

from antiphon.core.errors import ModelError

Session = onnxruntime.InferenceSession


def open_session(path: Path, threads: int) -> Session:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # it keeps a plan for every input length that it has seen
    try:
        return Session(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise ModelError(f"cannot load {path} ({error}); download it again") from None


def read_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path)
    except Exception as error:  # from the disk or from protobuf
        raise ModelError(f"cannot load {path} ({error}); download it again") from None


def open_model(model: onnx.ModelProto, threads: int) -> Session:
    with tempfile.TemporaryDirectory() as folder:  # a session made from bytes would keep them
        onnx.save(model, path := Path(folder, "rewritten.onnx"))
        return open_session(path, threads)
