"""Trains Stable-Baselines3 on a Gymnasium environment, and prints its speed and score as JSON.

Arguments: the environment's id, whorl's options as JSON, torch's thread count, and "dummy" or "subprocess".
Without totalSteps among the options, it measures its speed on request instead.
"""

import json
import sys
import time

import torch
from common import serve
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize


def main() -> None:
    env_id, options = sys.argv[1], json.loads(sys.argv[2])
    torch.set_num_threads(int(sys.argv[3]))
    torch.distributions.Distribution.set_default_validate_args(False)
    vector = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[sys.argv[4]]
    envs = VecNormalize(
        make_vec_env(env_id, n_envs=options["numEnvs"], seed=1000 * options["seed"], vec_env_cls=vector),
        norm_obs=options["normalizeObservations"],
        norm_reward=options["normalizeRewards"],
        gamma=options["gamma"],
    )
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=options["rolloutSteps"],
        batch_size=options["minibatchSize"],
        n_epochs=options["epochs"],
        learning_rate=options["learningRate"],
        gamma=options["gamma"],
        gae_lambda=options["gaeLambda"],
        ent_coef=options["entropyCoef"],
        policy_kwargs={"net_arch": options["hidden"], "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        device="cpu",
        seed=options["seed"],
    )
    if "totalSteps" not in options:
        rollout = options["numEnvs"] * options["rolloutSteps"]
        serve(lambda: model.learn(rollout, reset_num_timesteps=False), rollout)
        return
    start = time.perf_counter()
    model.learn(options["totalSteps"])
    speed = model.num_timesteps / (time.perf_counter() - start)
    envs.training = envs.norm_reward = False
    mean_return, _ = evaluate_policy(model, envs, n_eval_episodes=options["episodes"], deterministic=True)
    print(json.dumps({"stepsPerSecond": speed, "meanReturn": mean_return}))


if __name__ == "__main__":
    main()
