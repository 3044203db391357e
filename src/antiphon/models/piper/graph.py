"""Takes the flow and the vocoder out of a Piper voice's graph. They are most of its work, and ours do it faster."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from onnx import GraphProto, ModelProto, NodeProto
from onnx.helper import get_node_attr_value, make_tensor_value_info
from onnx.numpy_helper import to_array
from torch import Tensor

from antiphon.core.settings import ModelSettings
from antiphon.kernels import target
from antiphon.kernels.cpu.weights import Format
from antiphon.kernels.linear import LeakyRelu
from antiphon.loading.onnx import Session, needed_for, open_model, open_session, read_model
from antiphon.models.piper.flow import Flow, Weights, fits
from antiphon.models.piper.vocoder import Layer, Vocoder
from antiphon.nn.conv import Conv


class _UnusualError(Exception):
    """The graph is not HiFi-GAN's as Piper exports it."""


class _View(NamedTuple):
    """A signal with work that the next convolution does for it."""

    source: str
    divisor: float = 1
    first: LeakyRelu | None = None


def open_voice(path: Path, settings: ModelSettings, sample_rate: int) -> tuple[Session, Vocoder | None]:
    """The session gives the vocoder's input, or the audio if the graph has no vocoder of the usual kind."""
    model, threads = read_model(path), settings.threads or 1
    with target.using(target.HOST):
        try:
            translator = _Translator(model.graph, "f32" if settings.precision == "f32" else "int16")
        except _UnusualError:
            return open_session(path, threads), None
        source, flow = translator.flow()
    return open_model(_up_to(model, source), threads), Vocoder(translator.layers, sample_rate, flow)


def _vocoder_nodes(graph: GraphProto) -> list[NodeProto]:
    """From the activation before the first upsampling to the end. Names differ from one export to another."""
    upsampling = next((node for node in graph.node if node.op_type == "ConvTranspose"), None)
    return _downstream(graph.node, [node for node in graph.node if upsampling and upsampling.input[0] in node.output])


def _downstream(among: Sequence[NodeProto], first: list[NodeProto]) -> list[NodeProto]:
    nodes, signals = first.copy(), {name for node in first for name in node.output}
    for node in among:
        if signals.intersection(node.input):
            nodes.append(node)
            signals.update(node.output)
    return nodes


class _Translator:
    def __init__(self, graph: GraphProto, precision: Format) -> None:
        nodes, self._graph, self._precision, self.layers = _vocoder_nodes(graph), graph, precision, list[Layer]()
        _expect([node.op_type for node in nodes[-3:]] == ["Conv", "Tanh", "Unsqueeze"])
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        self._readers = Counter(name for node in nodes for name in node.input)
        self._views, self._frame_steps = {nodes[0].input[0]: _View(nodes[0].input[0])}, 1
        for node in nodes[:-2]:
            _expect(node.input[0] in self._views)
            self._views[node.output[0]] = self._translate(node, self._views[node.input[0]])

    def flow(self) -> tuple[str, Flow | None]:
        """It and its input. One of another kind, as for several speakers, stays in the graph."""
        frames = self.layers[0].source
        nodes, _ = needed_for([frames], self._graph.node)
        noises = [node for node in nodes if node.op_type == "RandomNormalLike"]
        nodes = _downstream(nodes, noises[-1:])
        convs = [node for node in nodes if node.op_type == "Conv"]
        flips = [node for node in nodes if node.op_type == "Slice"]  # the first is of the flow's input
        if not (
            flips and convs and frames in convs[-1].output and self._constants.keys() >= {c.input[1] for c in convs}
        ):
            return frames, None
        weights = [self._weights(node) for node in convs]
        if not fits([weight.shape for weight, _ in weights]):
            return frames, None
        return flips[0].input[0], Flow(weights, self._precision)

    def _translate(self, node: NodeProto, view: _View) -> _View:
        if node.op_type == "LeakyRelu" and not view.first:
            return view._replace(first=LeakyRelu(get_node_attr_value(node, "alpha")))
        if node.op_type == "Div" and (divisor := self._constant(node.input[1])).numel() == 1 and divisor > 0:
            return view._replace(divisor=view.divisor * float(divisor))
        _expect(node.op_type in ("Add", "Conv", "ConvTranspose"))
        self.layers.append(self._sum(node) if node.op_type == "Add" else self._convolution(node, view))
        return _View(node.output[0])

    def _sum(self, node: NodeProto) -> Layer:
        _expect(all(self._views.get(name) == _View(name) for name in node.input))
        (source, residual), last = node.input, self.layers[-1]
        if last.result == source and self._readers[source] == 1 and last.hop == 1 and not last.residual:
            return self.layers.pop()._replace(result=node.output[0], residual=residual)
        return Layer(node.output[0], source, residual=residual)

    def _convolution(self, node: NodeProto, view: _View) -> Layer:
        weight, bias = self._weights(node)
        weight /= view.divisor
        _expect({own.name for own in node.attribute} == {"dilations", "group", "kernel_shape", "pads", "strides"})
        (stride, *_), (dilation, *_), pads = (
            get_node_attr_value(node, own) for own in ("strides", "dilations", "pads")
        )
        _expect(get_node_attr_value(node, "group") == 1 and pads == [pads[0]] * 2)
        _expect(2 * pads[0] == (weight.shape[2] - 1) * dilation + 1 - stride)
        names = node.output[0], view.source
        if node.op_type == "ConvTranspose":
            _expect(dilation == 1 and weight.shape[2] % stride == 0)
            conv = Conv.transposed(weight, bias, self._precision, stride, view.first)
            self._frame_steps *= stride
            return Layer(*names, conv, lead=conv.kernel - 1, hop=stride, skip=pads[0])
        _expect(stride == 1)
        if len(weight) == dilation == 1:
            conv = Conv.to_mono(weight, bias, self._precision, self._frame_steps, view.first)
        else:
            conv = Conv(weight, bias, self._precision, first=view.first, dilation=dilation)
        return Layer(*names, conv, lead=pads[0], hop=conv.stride)

    def _weights(self, conv: NodeProto) -> Weights:
        return self._constant(conv.input[1]), next(map(self._constant, conv.input[2:]), None)

    def _constant(self, name: str) -> Tensor:
        _expect(name in self._constants)
        return torch.tensor(to_array(self._constants[name]), dtype=torch.float32)


def _expect(is_usual: bool) -> None:
    if not is_usual:
        raise _UnusualError


def _up_to(model: ModelProto, result: str) -> ModelProto:
    nodes, needed = needed_for([result], model.graph.node)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    output = make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph(nodes, model.graph.name, model.graph.input, [output], weights)
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
