"""One PPO step in PyTorch and float64, for each network and batch in the JSON on standard input."""

import json
import sys
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal
from torch.nn import functional

Json = dict[str, Any]


class Network:
    """Follows a model spec, one step of all environments at a time."""

    def __init__(self, case: Json) -> None:
        self.case = case
        self.spec: Json = case["spec"]
        self.tensors = {
            name: torch.tensor(tensor["data"]).reshape(tensor["shape"]).requires_grad_()
            for name, tensor in case["tensors"].items()
        }

    def finish(self, layer: Json, sums: Tensor) -> Tensor:
        if norm := layer.get("norm"):
            scale, shift = self.tensors[norm["weight"]], self.tensors[norm["bias"]]
            sums = functional.layer_norm(sums.movedim(1, -1), scale.shape, scale, shift).movedim(-1, 1)
        return sums if layer["activation"] == "none" else getattr(torch, layer["activation"])(sums)

    def convolve(self, layers: list[Json], maps: Tensor) -> Tensor:
        for layer in layers:
            if layer["kind"] == "residual":
                sums = maps + self.convolve(layer["layers"], maps)
            else:
                weight, bias = self.tensors[layer["weight"]], self.tensors[layer["bias"]]
                sums = functional.conv2d(maps, weight, bias, layer["stride"], layer["padding"])
            maps = self.finish(layer, sums)
        return maps

    def scale(self, rows: Tensor) -> tuple[list[Tensor], Tensor]:
        """The grids, with their channels first, and the other numbers."""
        is_feature = torch.ones(rows.shape[1], dtype=torch.bool)
        ranges = torch.tensor(self.case.get("ranges", [])).reshape(-1, 2, 1, 1)
        grids = []
        for grid in self.spec.get("grids", []):
            channels, height, width = grid["channels"], grid["height"], grid["width"]
            place = slice(grid["start"], grid["start"] + channels * height * width)
            is_feature[place] = False
            if grid["channelsLast"]:
                maps = rows[:, place].reshape(-1, height, width, channels).movedim(-1, 1)
            else:
                maps = rows[:, place].reshape(-1, channels, height, width)
            low, high = ranges[:channels].unbind(1) if "ranges" in self.spec else (grid["low"], grid["high"])
            ranges = ranges[channels:]
            grids.append((maps - low) / (high - low))
        features = rows[:, is_feature]
        if self.spec["normalizer"]:
            means, variances = torch.tensor(self.case["moments"][1:]).chunk(2)
            features = ((features - means) / variances.sqrt()).clamp(-10, 10)
        return grids, features

    def remember(self, layer: Json, inputs: Tensor, state: Tensor) -> Tensor:
        names = {"weight_ih": "weight", "bias_ih": "bias", "weight_hh": "stateWeight", "bias_hh": "stateBias"}
        tensors = {theirs: self.tensors[layer[ours]] for theirs, ours in names.items()}
        sizes = layer["inputs"], layer["outputs"]
        if layer["kind"] == "gru":
            return torch.func.functional_call(torch.nn.GRUCell(*sizes), tensors, (inputs, state))
        return torch.cat(torch.func.functional_call(torch.nn.LSTMCell(*sizes), tensors, (inputs, state.chunk(2, 1))), 1)

    def step(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's outputs, the values and the next state."""
        grids, features = self.scale(rows)
        states = [state[:, :0]]

        def run(layers: list[Json], values: Tensor) -> Tensor:
            for layer in layers:
                if layer["kind"] == "grids":
                    maps = [self.convolve(stack, grid) for stack, grid in zip(layer["stacks"], grids, strict=True)]
                    values = torch.cat([*(each.movedim(1, -1).flatten(1) for each in maps), values], 1)
                elif layer["kind"] == "dense":
                    weight, bias = self.tensors[layer["weight"]], self.tensors[layer["bias"]]
                    values = self.finish(layer, functional.linear(values, weight, bias))
                else:
                    start = sum(each.shape[1] for each in states)
                    size = layer["outputs"] * (2 if layer["kind"] == "lstm" else 1)
                    states.append(self.remember(layer, values, state[:, start : start + size]))
                    values = states[-1][:, : layer["outputs"]]
            return values

        shared = run(self.spec.get("shared", []), features)
        return run(self.spec["actor"], shared), run(self.spec["critic"], shared)[:, 0], torch.cat(states, 1)

    def judge(self, outputs: Tensor, actions: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log probabilities, and the entropies."""
        head = self.spec["head"]
        choices = head.get("choices", [])
        logits = outputs[:, : sum(choices)].masked_fill(masks == 0, -torch.inf)
        parts: list[tuple[Distribution, Tensor]] = []
        for at, each in enumerate(logits.split(choices, 1) if choices else []):
            parts.append((Categorical(logits=each), actions[:, at]))
        for at in range(head.get("size", 0)):
            normal = Normal(outputs[:, sum(choices) + at], self.tensors[head["logStd"]][at].exp())
            parts.append((normal, actions[:, len(choices) + at]))
        log_probs = torch.stack([part.log_prob(action) for part, action in parts]).sum(0)
        return log_probs, torch.stack([part.entropy() for part, _ in parts]).sum(0)


def update(case: Json) -> Json:
    network, options = Network(case), case["options"]
    steps, envs = options["rolloutSteps"], options["numEnvs"]
    batch = {
        name: torch.tensor(data).reshape(steps, envs, len(data) // (steps * envs))
        for name, data in case["batch"].items()
    }
    results = []
    for step in range(steps):
        if step in case["sequenceStarts"]:
            state = batch["states"][step]
        outputs, values, state = network.step(batch["observations"][step], state * (1.0 - batch["starts"][step]))
        results.append((*network.judge(outputs, batch["actions"][step], batch["masks"][step]), values))
    log_probs, entropies, values = (torch.cat(column) for column in zip(*results, strict=True))

    old_log_probs = (log_probs.detach() + batch["drifts"].flatten()).float().double()
    ratios = (log_probs - old_log_probs).exp()
    advantages = batch["advantages"].flatten()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    clipped = ratios.clamp(1 - options["clipRange"], 1 + options["clipRange"])
    policy_loss = -torch.minimum(ratios * advantages, clipped * advantages).mean()
    value_loss = functional.mse_loss(values, batch["returns"].flatten())
    (policy_loss + options["valueCoef"] * value_loss - options["entropyCoef"] * entropies.mean()).backward()

    tensors = network.tensors
    gradients = {name: tensor.grad.flatten().tolist() for name, tensor in tensors.items()}
    norm = torch.nn.utils.clip_grad_norm_(tensors.values(), options["maxGradNorm"])
    torch.optim.Adam(tensors.values(), options["learningRate"], eps=options["adamEpsilon"]).step()
    terms = {"policyLoss": policy_loss, "valueLoss": value_loss, "entropy": entropies.mean(), "gradientNorm": norm}
    return {
        "terms": {name: term.item() for name, term in terms.items()},
        "oldLogProbs": old_log_probs.tolist(),
        "gradients": gradients,
        "weights": {name: tensor.flatten().tolist() for name, tensor in tensors.items()},
    }


torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)
print(json.dumps([update(case) for case in json.load(sys.stdin)]))
