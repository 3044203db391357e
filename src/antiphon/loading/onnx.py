"""Opens ONNX graphs, as they are or rewritten, so that they share the cores with everything else."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import onnx
import onnxruntime
from onnx.helper import make_node, make_tensor

from antiphon.core.errors import ModelError

Session: TypeAlias = onnxruntime.InferenceSession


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


def add_axis(conv: onnx.NodeProto, weight: onnx.TensorProto, axis: int) -> None:
    """Makes a convolution over time one over an image, whose height (0) or width (1) it leaves as it is."""
    weight.dims.insert(2 + axis, 1)
    for attribute in conv.attribute:
        if attribute.name == "pads":  # the starts of both axes, and then their ends
            attribute.ints.insert(axis, 0)
            attribute.ints.insert(2 + axis, 0)
        elif attribute.ints:
            attribute.ints.insert(axis, 1)


def needed_for(results: Iterable[str], nodes: Sequence[onnx.NodeProto]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that compute the results, in order, and the names that they need."""
    needed, kept = set(results), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    return kept[::-1], needed


def batch_as_width(model: onnx.ModelProto) -> onnx.ModelProto:
    """Lays the short signals of a batch side by side in one image, so that each convolution is one product in all."""
    weights, nodes = {tensor.name: tensor for tensor in model.graph.initializer}, []
    model.graph.initializer.append(make_tensor("first_axis", onnx.TensorProto.INT64, [1], [0]))
    for node in model.graph.node:
        if node.op_type != "Conv":
            nodes.append(node)
            continue
        add_axis(node, weights[node.input[1]], axis=1)
        signal, result = node.input[0], node.output[0]  # [batch, channels, time]
        turned, node.input[0], node.output[0], squeezed = (f"{result}/{step}" for step in range(4))
        nodes += [
            make_node("Transpose", [signal], [turned], perm=[1, 2, 0]),
            make_node("Unsqueeze", [turned, "first_axis"], node.input[:1]),
            node,
            make_node("Squeeze", [node.output[0], "first_axis"], [squeezed]),
            make_node("Transpose", [squeezed], [result], perm=[2, 0, 1]),
        ]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
