"""A Piper voice's graph, cut before its vocoder so that a clause's first audio need not wait for the rest."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto
from onnx.helper import make_tensor_value_info

from antiphon.core.events import Samples
from antiphon.loading.onnx import Session, needed_for, open_model, open_session, read_model

_FIRST_FRAMES, _LATER_FRAMES = 48, 160  # of a piece; a frame is about 12 ms
_SLOW_PRODUCTS_PER_S = 20e9  # of an ordinary core that has other work too
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_POINTWISE = ("LeakyRelu", "Add", "Div", "Tanh", "Unsqueeze")


class Vocoder:
    """It has only convolutions, so a piece made with all the frames in its reach is the same as in the whole."""

    def __init__(self, model: ModelProto, nodes: list[NodeProto], threads: int, sample_rate: int) -> None:
        """The first node reads the frames."""
        self._input = nodes[0].input[0]
        self._reach_frames, self._frame_samples, products = _sizes(model.graph, nodes)
        self._real_time_factor = products * sample_rate / self._frame_samples / _SLOW_PRODUCTS_PER_S
        self._session = open_model(_part(model, self._input, nodes[-1].output[0]), threads)

    def pieces(self, frames: NDArray[np.float32]) -> list[Callable[[], Samples]]:
        """The first plays for as long as the rest may take to make. frames: [channels, frames]"""
        count = frames.shape[1]
        first_cut = max(_FIRST_FRAMES, round(self._real_time_factor * count))
        cuts = [0, *range(first_cut, count - self._reach_frames, _LATER_FRAMES), count]
        return [partial(self._piece, frames, first, end) for first, end in pairwise(cuts)]

    def _piece(self, frames: NDArray[np.float32], first: int, end: int) -> Samples:
        lead = min(first, self._reach_frames)
        window = np.ascontiguousarray(frames[None, :, first - lead : end + self._reach_frames])
        audio: Samples = self._session.run(None, {self._input: window})[0].ravel()
        return audio[lead * self._frame_samples :][: (end - first) * self._frame_samples]


def open_voice(path: Path, threads: int, sample_rate: int) -> tuple[Session, Vocoder | None]:
    """The session gives the vocoder's frames, or the audio if the graph has no vocoder of the usual kind."""
    model = read_model(path)
    if not (nodes := _vocoder_nodes(model.graph)):
        return open_session(path, threads), None
    session = open_model(_part(model, None, nodes[0].input[0]), threads)
    return session, Vocoder(model, nodes, threads, sample_rate)


def _vocoder_nodes(graph: GraphProto) -> list[NodeProto]:
    """From the activation before the first upsampling to the end. Names differ from one export to another."""
    upsampling = next((node for node in graph.node if node.op_type == "ConvTranspose"), None)
    nodes = [node for node in graph.node if upsampling and upsampling.input[0] in node.output]
    if not nodes:
        return []
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(node.output[0] for node in graph.node if node.op_type == "Constant")
    signals = set(nodes[0].output)
    for node in graph.node:
        if signals.intersection(node.input):
            nodes.append(node)
            signals.update(node.output)
    operations, known = [node.op_type for node in nodes], signals | constants | {nodes[0].input[0]}
    is_usual = set(operations) <= {*_CONVOLUTIONS, *_POINTWISE} and operations[-2:] == ["Tanh", "Unsqueeze"]
    return nodes if is_usual and all(known.issuperset(node.input) for node in nodes) else []


def _sizes(graph: GraphProto, nodes: list[NodeProto]) -> tuple[int, int, int]:
    """How many frames to either side a sample depends on, and a frame's samples and multiplications."""
    reaches, samples, products = {nodes[0].input[0]: 0.0}, 1, 0
    weights = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    for node in nodes:
        reach = max(reaches.get(name, 0) for name in node.input)
        if node.op_type in _CONVOLUTIONS:
            sizes = {attribute.name: attribute.ints[0] for attribute in node.attribute if attribute.ints}
            products += samples * weights.get(node.input[1], 0)
            samples *= sizes["strides"]
            reach += (sizes["kernel_shape"] - 1) * sizes["dilations"] / 2 / samples
        reaches[node.output[0]] = reach
    return math.ceil(max(reaches.values())), samples, products


def _part(model: ModelProto, source: str | None, result: str) -> ModelProto:
    """What computes one tensor from another, or from the model's own inputs."""
    nodes, needed = needed_for([result], model.graph.node, source)
    floats = partial(make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None)
    inputs = [floats(source)] if source else model.graph.input
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = onnx.helper.make_graph(nodes, model.graph.name, inputs, [floats(result)], weights)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
