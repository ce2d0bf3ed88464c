"""Quantizes an ONNX graph: its weights, and what they multiply, become 8-bit integers within some range."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from bertune.exporting.onnx_graph import optimize, without_advice

_STEPS = 255


def quantize(path: Path, batches: Sequence[Mapping[str, Any]]) -> None:
    """The ranges are fixed at those of `batches`. With none, each later batch has its own, which sways its answers."""
    # The quantizer cannot infer the types that come out of the fused operations.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    with without_advice():
        # Weights take 7 of their 8 bits, since the sums of a processor without VNNI would otherwise overflow.
        quantization.quantize_dynamic(
            path, path, ["MatMul", "Gather", "Attention"], per_channel=True, reduce_range=True, extra_options=options
        )
    if batches:
        # A product is fused with its scaling only while its range is not yet a constant.
        level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        optimize(path.read_bytes(), path, level, but=["DynamicQuantizeMatMulFusion"])
        onnx.save(_with_fixed_ranges(onnx.load(path), batches), path)


def _with_fixed_ranges(model: Any, batches: Sequence[Mapping[str, Any]]) -> Any:
    """ONNX Runtime's static quantizer would do this too, but leaves fused attention in float32."""
    graph = model.graph
    nodes = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = [name for node in nodes for name in node.output[1:]]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del graph.output[-len(names) :]
    inputs = [x.name for x in session.get_inputs()]
    found = np.array([session.run(names, {name: batch[name] for name in inputs}) for batch in batches], float)
    scales, zeros = found[:, 0::2], found[:, 1::2]  # both [batches, nodes]
    for node, low, high in zip(nodes, (-scales * zeros).min(0), (scales * (_STEPS - zeros)).max(0), strict=True):
        scale = (high - low) / _STEPS
        constants: list[Any] = [np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)]
        graph.initializer.extend(map(onnx.numpy_helper.from_array, constants, node.output[1:]))
        node.op_type = "QuantizeLinear"
        node.input.extend(node.output[1:])
        del node.output[1:]
    return model
