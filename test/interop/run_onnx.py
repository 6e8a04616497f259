"""Checks a model with onnx, and runs it with onnxruntime. Argument: its path. Standard input: its inputs, as JSON."""

import json
import sys

import numpy as np
import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()
onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])

given = json.load(sys.stdin)
types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
inputs = {port.name: np.array(given[port.name], types[port.type]) for port in session.get_inputs()}


def run(rows: slice) -> dict[str, object]:
    results = session.run(None, {name: values[rows] for name, values in inputs.items()})
    return {port.name: values.tolist() for port, values in zip(session.get_outputs(), results, strict=True)}


result = {
    "shapes": {port.name: port.shape for port in session.get_inputs() + session.get_outputs()},
    "metadata": session.get_modelmeta().custom_metadata_map,
    "all": run(slice(None)),
    "first": run(slice(1)),
}
# JSON has no infinity, but JavaScript reads this as one.
print(json.dumps(result).replace("Infinity", "1e999"))
