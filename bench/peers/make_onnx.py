"""Writes an actor and a critic of 64 inputs, hidden layers of 128 and 64, and 4 actions. Argument: the path."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

random = np.random.default_rng(0)
nodes, weights = [], []
for name, outputs in [("policy", 4), ("values", 1)]:
    source = "observations"
    for index, (fan_in, width) in enumerate([(64, 128), (128, 64), (64, outputs)]):
        layer = f"{name}.{index}"
        for part, shape in [("weight", (fan_in, width)), ("bias", (width,))]:
            values = random.normal(0, fan_in**-0.5, shape).astype(np.float32)
            weights.append(numpy_helper.from_array(values, f"{layer}.{part}"))
        nodes.append(
            helper.make_node("Gemm", [source, f"{layer}.weight", f"{layer}.bias"], [layer if index < 2 else name])
        )
        if index < 2:
            source = f"{layer}.tanh"
            nodes.append(helper.make_node("Tanh", [layer], [source]))


def batch_of(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])


graph = helper.make_graph(
    nodes, "actor-critic", [batch_of("observations", 64)], [batch_of("policy", 4), batch_of("values", 1)], weights
)
onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), sys.argv[1])
