"""Environments that try the bridge's corners. Run as a script, it plays any environment in Gymnasium's own vector
environment: standard input has the id, kwargs, seed, copies and actions, and the argument names the results' file."""

import json
import os
import sys
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "binary": spaces.MultiBinary(2),
    "integers": spaces.Box(-3, 3, (2,), np.int16),
    "doubles": spaces.Box(-0.1, 0.1, (2, 1), np.float64),
    "text": spaces.Tuple([spaces.Text(2)]),
    "mixed": spaces.Dict(
        [
            ("push", spaces.Box(-1, 1, (2, 1), np.float64)),
            ("3", spaces.Discrete(3, start=-1)),
            ("pair", spaces.Tuple([spaces.Box(-3, 3, (1,), np.int16), spaces.MultiBinary(2)])),
        ]
    ),
}
MASKS = {
    "multi": (np.int8([1, 0]), np.int8([0, 1, 1])),
    "mixed": {"pair": (None, np.int8([1, 0, 1, 1]))},
}
Step = tuple[object, float, bool, bool, dict[str, Any]]


class Medley(gymnasium.Env):
    """Observes samples of every kind of space, pays the sum of its action, and has a mishap at its third step."""

    def __init__(self, actions: str = "discrete", mishap: str = "") -> None:
        inner = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, -4])])
        parts = [("z", spaces.Box(-1, np.inf, (2, 2), np.float64)), ("7", spaces.Discrete(3, start=10)), ("a", inner)]
        self.observation_space = spaces.Dict(parts)
        self.action_space = ACTIONS[actions]
        self.mask, self.mishap, self.steps = MASKS.get(actions), mishap, 0

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[object, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {"pid": os.getpid()}

    def step(self, action: np.ndarray) -> Step:
        assert self.action_space.contains(action), action
        self.steps += 1
        observation = self.observation_space.sample()
        info = {"draw": self.np_random.random(), "won": np.True_, "text": "ignored", "never": np.nan}
        if self.mask:
            info["action_mask"] = self.mask
        if self.steps == 3:
            self.go_wrong(observation)
        if isinstance(action, dict):
            action = row(self.action_space, action) * 10.0 ** np.arange(6)
        return observation, float(np.sum(action)), info["draw"] < 0.1, False, info

    def go_wrong(self, observation: dict[str, object]) -> None:
        if self.mishap == "raise":
            raise ZeroDivisionError("the wheel came off")
        if self.mishap == "exit":
            os._exit(7)
        if self.mishap == "exit in turn":
            time.sleep(0.3 * (self.np_random_seed % 2))
            os._exit(7)
        if self.mishap == "shape":
            observation["z"] = 1.0
        if self.mishap == "nan":
            observation["z"] = np.full((2, 2), np.nan)
        if self.mishap == "mask":
            self.mask = {"pear": None}
        if self.mishap in ("print", "hang"):
            os.write(1, f"chatter from {os.getpid()}\n".encode())
        if self.mishap == "hang":
            time.sleep(600)


class Screen(gymnasium.Env):
    """Observes samples of a Box, alone or between other parts, and pays for action 1."""

    action_space = spaces.Discrete(2)

    def __init__(
        self, shape: list[int], dtype: str, high: float | None = 1, named: bool = False, stray: float = 0
    ) -> None:
        image = spaces.Box(0, np.inf if high is None else high, shape, np.dtype(dtype))
        parts = [
            ("a", spaces.Discrete(3)),
            ("b", image),
            ("c", spaces.Box(-1, 1, (2,))),
            ("d", spaces.MultiBinary([3, 3])),
        ]
        self.observation_space = spaces.Dict(parts) if named else image
        self.stray = stray

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[object, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action: int) -> Step:
        observation = self.observation_space.sample()
        return observation + self.stray if self.stray else observation, float(action), False, False, {}


def needs_extra() -> None:
    raise gymnasium.error.DependencyNotInstalled('Rocks is not installed, run `pip install "gymnasium[rocks]"`')


gymnasium.register("Medley-v0", Medley, max_episode_steps=6)
gymnasium.register("Screen-v0", Screen, max_episode_steps=5)
gymnasium.register("Rocks-v0", needs_extra)


def row(space: spaces.Space, value: Any) -> list[float]:  # noqa: ANN401
    if isinstance(space, spaces.Dict):
        return [
            number for key in sorted(space, key=lambda key: not key.isdigit()) for number in row(space[key], value[key])
        ]
    if isinstance(space, spaces.Tuple):
        return [number for part, entry in zip(space, value, strict=True) for number in row(part, entry)]
    return np.float32(np.ravel(value) - np.ravel(getattr(space, "start", 0))).tolist()


def play(env_id: str, kwargs: dict[str, Any], seed: int, copies: int, steps: list[list[float]]) -> list[object]:
    makers = [lambda: gymnasium.make(env_id, **kwargs)] * copies
    envs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP)
    space, action_space = envs.single_observation_space, envs.single_action_space

    def observed(batch: object, info: dict[str, Any]) -> dict[str, object]:
        rows = [row(space, value) for value in gymnasium.vector.utils.iterate(envs.observation_space, batch)]
        masks = {"actionMasks": info["action_mask"].ravel().tolist()} if env_id.startswith("Taxi") else {}
        return {"observations": sum(rows, []), **masks}

    results = [observed(*envs.reset(seed=seed))]
    for flat in steps:
        actions = np.array(flat, action_space.dtype).reshape(copies, *action_space.shape)
        batch, rewards, terminated, truncated, info = envs.step(actions + getattr(action_space, "start", 0))
        finals = [row(space, info["final_obs"][copy]) for copy in np.flatnonzero(terminated | truncated)]
        flags = {"terminated": terminated.astype(int).tolist(), "truncated": truncated.astype(int).tolist()}
        results.append({**observed(batch, info), "rewards": rewards.tolist(), **flags, "finals": finals})
    return results


if __name__ == "__main__":
    with open(sys.argv[1], "w") as output:
        json.dump(play(*json.load(sys.stdin)), output)
