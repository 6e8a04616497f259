"""Stable-Baselines3, or sb3-contrib for the recurrent workload. Arguments: the workload as JSON, its name, torch's
thread count, and optionally "channels_last" for that memory format."""

import sys
from typing import Any

import numpy as np
import torch
from common import read_workload, serve
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

workload = read_workload()
name, threads, *flags = sys.argv[2:]
memory_format = torch.channels_last if "channels_last" in flags else torch.contiguous_format


class FreeGrids(VecEnv):
    """The conv workload's environment, which costs nothing: every copy at once, with the same arrays at each step."""

    def __init__(self, count: int) -> None:
        super().__init__(count, spaces.Box(0, 1, (4, 10, 10), np.float32), spaces.Discrete(4))
        random = np.random.default_rng(0)
        self._grids = random.integers(0, 2, (count, 4, 10, 10)).astype(np.float32)
        self._rewards = random.random(count, np.float32)
        self._infos: list[dict[str, object]] = [{} for _ in range(count)]

    def reset(self) -> NDArray[np.float32]:
        return self._grids

    def step_wait(self) -> tuple[object, ...]:
        return self._grids, self._rewards, np.zeros(self.num_envs, bool), self._infos

    def _nothing(self, *_: object) -> list[None]:
        return [None] * self.num_envs

    step_async = close = get_attr = set_attr = env_method = env_is_wrapped = _nothing


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space, 128)
        self.conv = torch.nn.Conv2d(4, 16, 3)
        self.dense = torch.nn.Linear(16 * 8 * 8, 128)

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        maps = self.conv(grids.contiguous(memory_format=memory_format)).relu_()
        # Flattened in the order that they lie in, which copies nothing.
        in_order = maps.permute(0, 2, 3, 1) if memory_format == torch.channels_last else maps
        return self.dense(in_order.flatten(1)).relu_()


networks: dict[str, dict[str, Any]] = {
    "recurrent": {"lstm_hidden_size": 64, "net_arch": [64]},
    "conv": {"features_extractor_class": Encoder, "net_arch": []},
}

torch.set_num_threads(int(threads))
torch.distributions.Distribution.set_default_validate_args(False)
algorithm, policy = (RecurrentPPO, "MlpLstmPolicy") if name == "recurrent" else (PPO, "MlpPolicy")
model = algorithm(
    policy,
    FreeGrids(workload.envs) if name == "conv" else make_vec_env("CartPole-v1", n_envs=workload.envs, seed=0),
    n_steps=workload.steps,
    batch_size=workload.minibatch,
    n_epochs=workload.epochs,
    ent_coef=0.01,
    policy_kwargs={**networks.get(name, {"net_arch": [64, 64]}), "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
    device="cpu",
    seed=0,
)
model.policy.to(memory_format=memory_format)
samples = workload.envs * workload.steps
serve(lambda: model.learn(samples, reset_num_timesteps=False), samples)
