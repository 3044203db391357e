"""Kokoro's published ONNX graph, rewritten as it loads to give the same audio sooner."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node

from antiphon.loading.onnx import Session, add_axis, needed_for, open_model, read_model


def open_graph(path: Path, threads: int) -> Session:
    return open_model(rewritten(path), threads)


def rewritten(path: Path) -> onnx.ModelProto:
    model = read_model(path)
    graph = _Graph(model.graph)
    for node in list(model.graph.node):
        if node.op_type == "Conv" and (activation := graph.activation_before(node)):
            graph.fuse(activation, node)
            graph.in_two_dimensions(node)
        else:
            graph.nodes.append(node)
    graph.replace_nodes()
    return model


class _Activation(NamedTuple):
    """The names of the inputs of an adaptive instance norm, and of the Snake after it: x + sin²(αx) / α."""

    signal: str
    gamma: str
    beta: str
    alpha: str  # [1, channels, 1]


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._makers = {(node.output[0], node.op_type): node for node in graph.node}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[NodeProto] = []
        self._flat, self._height = self._constant("flat", -1), self._constant("height", 2)

    def activation_before(self, conv: NodeProto) -> _Activation | None:
        """The vocoder's 48 convolutions have one, and take most of the time."""
        try:
            styled, ripple = self._inputs(conv.input[0], "Add")
            sine = self._inputs(self._inputs(ripple, "Mul")[1], "Pow")[0]
            alpha = self._inputs(self._inputs(sine, "Sin")[0], "Mul")[0]
            scaled, beta = self._inputs(styled, "Add")
            gamma, normed = self._inputs(scaled, "Mul")
            return _Activation(self._inputs(self._inputs(normed, "Div")[0], "Sub")[0], gamma, beta, alpha)
        except KeyError:
            return None

    def fuse(self, activation: _Activation, conv: NodeProto) -> None:
        """4 passes over the signal in place of 13. The norm takes in the factor α, and the weights 1 / α."""
        signal, gamma, beta, alpha = activation
        weight = self._weights[conv.input[1]]  # [out, channels, taps]
        divided = numpy_helper.to_array(weight) / numpy_helper.to_array(self._weights[alpha])
        weight.CopyFrom(numpy_helper.from_array(divided, weight.name))
        scale, shift = (self._add("Reshape", self._add("Mul", own, alpha), self._flat) for own in (gamma, beta))
        angle = self._add("InstanceNormalization", signal, scale, shift)
        sine = self._add("Sin", angle)
        conv.input[0] = self._add("Add", angle, self._add("Mul", sine, sine))

    def in_two_dimensions(self, conv: NodeProto) -> None:
        """As an image of height 1, since ONNX Runtime's blocked kernels take only images."""
        add_axis(conv, self._weights[conv.input[1]], axis=0)
        conv.input[0] = self._add("Unsqueeze", conv.input[0], self._height)
        output, conv.output[0] = conv.output[0], f"{conv.output[0]}/image"
        self.nodes += conv, make_node("Squeeze", [conv.output[0], self._height], [output])

    def replace_nodes(self) -> None:
        """Without what nothing reads any more."""
        kept, needed = needed_for((output.name for output in self._graph.output), self.nodes)
        del self._graph.node[:]
        self._graph.node.extend(kept)
        for at in reversed(range(len(self._graph.initializer))):
            if self._graph.initializer[at].name not in needed:
                del self._graph.initializer[at]

    def _inputs(self, tensor: str, operation: str) -> list[str]:
        return list(self._makers[tensor, operation].input)

    def _add(self, operation: str, *inputs: str) -> str:
        self.nodes.append(make_node(operation, inputs, [name := f"rewritten/{len(self.nodes)}"]))
        return name

    def _constant(self, name: str, value: int) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), name))
        return name
