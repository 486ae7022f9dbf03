"""From a graph to a file, through the onnx package."""

import os
from typing import Any

import numpy as np

from gpublas._files import writeAtomically
from gpublas.onnx._graph import Graph, Node, Value, widened
from gpublas.onnx._sizes import ExportError, Varying

_OPSET, _IR_VERSION = 18, 8
_MOST_BYTES = 2**31 - 2**24  # a protobuf holds 2 GiB, and the nodes need some


def onnxPackage() -> Any:
    try:
        import onnx
    except ImportError as error:
        raise ImportError("exporting to ONNX needs the package onnx; install gpublas with its onnx extra") from error
    return onnx


def write(graph: Graph, path: str | os.PathLike[str]) -> None:
    onnx = onnxPackage()
    nodes, needed = _neededNodes(graph)
    constants = {name: array for name, array in graph.constants.items() if name in needed}
    size = sum(array.size * widened(array.dtype).itemsize for array in constants.values())
    if size > _MOST_BYTES:
        raise ExportError(f"the weights take {size / 2**30:.1f} GiB, and one ONNX file holds 2")

    def described(name: str, value: Value) -> Any:
        shape = [graph.labels.get(size) if isinstance(size, Varying) else size for size in value.shape]
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), shape)

    def made(node: Node) -> Any:
        attributes = {
            name: onnx.helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
            for name, value in node.attributes.items()
        }
        return onnx.helper.make_node(node.kind, node.inputs, node.outputs, node.outputs[0], node.layer, **attributes)

    ends = [[described(*item) for item in values.items()] for values in (graph.inputs, graph.outputs)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(list(map(made, nodes)), "main", *ends),
        producer_name="gpublas",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    for name, array in constants.items():
        host = np.asarray(array)
        model.graph.initializer.append(onnx.numpy_helper.from_array(host.astype(widened(host.dtype), copy=False), name))
    writeAtomically(path, model.SerializeToString())


def _neededNodes(graph: Graph) -> tuple[list[Node], set[str]]:
    """The nodes that the outputs depend on, in order, and the names of all that those nodes read."""
    naming = [Node("Identity", (value.name,), (name,), {}, "") for name, value in graph.outputs.items()]
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes + naming):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1], needed
