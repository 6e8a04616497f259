"""Registers MinAtar's games, which its package leaves to a plugin system that Gymnasium 1.0 removed."""

from minatar.gym import register_envs

register_envs()
