"""Stable-Baselines3 on CartPole. Arguments: the workload as JSON, and torch's thread count."""

import sys

import torch
from common import read_workload, serve
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

workload = read_workload()
torch.set_num_threads(int(sys.argv[2]))
torch.distributions.Distribution.set_default_validate_args(False)
model = PPO(
    "MlpPolicy",
    make_vec_env("CartPole-v1", n_envs=workload.envs, seed=0),
    n_steps=workload.steps,
    batch_size=workload.minibatch,
    n_epochs=workload.epochs,
    ent_coef=0.01,
    policy_kwargs={"net_arch": [64, 64], "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
    device="cpu",
    seed=0,
)
samples = workload.envs * workload.steps
serve(lambda: model.learn(samples, reset_num_timesteps=False), samples)
