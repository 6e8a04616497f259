"""Checks a model with onnx, and runs it with onnxruntime. Argument: its path. Standard input: its inputs, as JSON.

A recurrent model takes the rows as the steps of one episode, with its state fed back.
"""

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
ports = {port.name: port for port in session.get_inputs()}
state = ports.pop("state", None)
inputs = {name: np.array(given[name], types[port.type]).reshape(-1, *port.shape[1:]) for name, port in ports.items()}
names = [port.name for port in session.get_outputs()]
count = len(next(iter(inputs.values())))


def run(rows: slice, **more: np.ndarray) -> dict[str, np.ndarray]:
    results = session.run(None, {name: values[rows] for name, values in inputs.items()} | more)
    return dict(zip(names, results, strict=True))


if state is None:
    whole, first = run(slice(None)), run(slice(1))
else:
    states = [np.zeros((1, state.shape[1]), np.float32)]
    for row in range(count - 1):
        states.append(run(slice(row, row + 1), state=states[-1])["next_state"])
    whole, first = run(slice(None), state=np.concatenate(states)), run(slice(1), state=states[0])

result = {
    "shapes": {port.name: port.shape for port in session.get_inputs() + session.get_outputs()},
    "metadata": session.get_modelmeta().custom_metadata_map,
    "all": {name: values.tolist() for name, values in whole.items()},
    "first": {name: values.tolist() for name, values in first.items()},
}
# JSON has no infinity, but JavaScript reads this as one.
print(json.dumps(result).replace("Infinity", "1e999"))
