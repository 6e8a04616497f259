"""The copies of an environment that one process steps. src/envs/gym/batch.ts reads what they report."""

import json
import random
import struct
from array import array
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from whorl_spaces import Json, Observations, action_reader, describe, mask_reader, mask_width

NUMBERS = (float, int, np.floating, np.integer, np.bool_)
MOST_INFO_KEYS = 256


class Copies:
    def __init__(self, env_id: str, kwargs: Json, images: str, count: int) -> None:
        self._envs: list[gymnasium.Env[Any, Any]] = []
        try:
            for _ in range(count):
                self._envs.append(gymnasium.make(env_id, **kwargs))
            self.spaces = [describe(env.observation_space, env.action_space, images) for env in self._envs]
        except Exception:
            self.close()
            raise
        first = self._envs[0]
        self._observations = Observations(first.observation_space, images, count)
        self._read_actions = action_reader(first.action_space, count)
        self._read_mask = mask_reader(first.action_space)
        self._mask_width = mask_width(first.action_space)
        self._rewards = array("d", [0]) * count
        self._terminated, self._truncated, self._masked = bytearray(count), bytearray(count), bytearray(count)
        self._info_keys: dict[object, int] = {}
        self._keys_reported = 0

    def reset(self, first_seed: int) -> bytes:
        """As in Gymnasium's vector environments, each copy takes the next seed, and is seeded only here."""
        # For environments that ignore their own generator.
        random.seed(first_seed)
        np.random.seed(first_seed % 2**32)
        self._info_keys, self._keys_reported = {}, 0
        infos = []
        for index, env in enumerate(self._envs):
            observation, info = env.reset(seed=first_seed + index)
            self._observations.write(observation, index)
            self._rewards[index] = self._terminated[index] = self._truncated[index] = 0
            infos.append(info)
        return self._report([], infos, infos)

    def step(self, actions: bytes) -> bytes:
        """A copy whose episode ends is reset in the same step, and its last observation is kept."""
        finals, latest_infos, all_infos = [], [], []
        write = self._observations.write
        for index, action in enumerate(self._read_actions(actions)):
            env = self._envs[index]
            observation, reward, terminated, truncated, info = env.step(action)
            write(observation, index)
            self._rewards[index] = reward.item() if isinstance(reward, np.ndarray) else reward
            self._terminated[index], self._truncated[index] = bool(terminated), bool(truncated)
            all_infos.append(info)
            if terminated or truncated:
                finals.append(self._observations.rows[index].tobytes())
                observation, info = env.reset()
                write(observation, index)
                all_infos.append(info)
            latest_infos.append(info)
        return self._report(finals, latest_infos, all_infos)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _report(self, finals: list[bytes], latest_infos: list[Json], all_infos: list[Json]) -> bytes:
        masks = self._masks(latest_infos) if self._mask_width else []
        flags = self._terminated + self._truncated + self._masked
        return b"".join([self._rewards, flags, self._observations.rows.data, *finals, *masks, self._numbers(all_infos)])

    def _masks(self, infos: list[Json]) -> list[bytes]:
        masks = []
        for index, info in enumerate(infos):
            mask = info.get("action_mask")
            self._masked[index] = mask is not None
            if mask is not None:
                masks.append(self._read_mask(mask))
        return masks

    def _numbers(self, infos: Iterable[Json]) -> bytes:
        """A count, that many pairs of a key's number and a value, and then any keys that are new, as JSON."""
        keys = self._info_keys
        pairs: list[Any] = []
        for info in infos:
            for key, value in info.items():
                if isinstance(value, NUMBERS) and (key in keys or len(keys) < MOST_INFO_KEYS):
                    pairs += keys.setdefault(key, len(keys)), value
        numbers = struct.pack(f"<I{len(pairs)}d", len(pairs) // 2, *pairs)
        if len(keys) == self._keys_reported:
            return numbers
        new_keys = [str(key) for key in keys][self._keys_reported :]
        self._keys_reported = len(keys)
        return numbers + json.dumps(new_keys).encode()
