"""PPO on CartPole with the rollout, the environment and every epoch in one jitted function.
Arguments: the workload as JSON, and how far to unroll the loops."""

import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from common import read_workload, serve
from jax import Array

GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2

Network = list[tuple[Array, Array]]
Parameters = tuple[Network, Network]
Learner = tuple[Parameters, optax.OptState]
Envs = tuple[Array, Array]  # physics, and steps into the episode


class Samples(NamedTuple):
    observation: Array
    action: Array
    log_prob: Array
    advantage: Array
    target: Array


workload, unroll = read_workload(), int(sys.argv[2])
samples = workload.envs * workload.steps
optimizer = optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4, eps=1e-5)))


def make_network(key: Array, outputs: int, head_gain: float) -> Network:
    layers = [(4, 64, 2**0.5), (64, 64, 2**0.5), (64, outputs, head_gain)]
    return [
        (jax.nn.initializers.orthogonal(gain)(jax.random.fold_in(key, index), (fan_in, width)), jnp.zeros(width))
        for index, (fan_in, width, gain) in enumerate(layers)
    ]


def apply(network: Network, inputs: Array) -> Array:
    for weights, bias in network[:-1]:
        inputs = jnp.tanh(inputs @ weights + bias)
    return inputs @ network[-1][0] + network[-1][1]


def step_physics(physics: Array, action: Array) -> Array:
    _, speed, angle, spin = physics.T
    sine, cosine = jnp.sin(angle), jnp.cos(angle)
    push = (20.0 * action - 10 + 0.05 * spin**2 * sine) / 1.1
    turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    return physics + 0.02 * jnp.stack([speed, push - 0.05 * turn * cosine / 1.1, spin, turn], axis=1)


def collect(parameters: Parameters, envs: Envs, key: Array) -> tuple[Envs, Samples]:
    actor, critic = parameters

    def step(envs: Envs, draws: tuple[Array, Array]) -> tuple[Envs, tuple[Array, ...]]:
        (physics, elapsed), (gumbel, fresh) = envs, draws
        log_probs = jax.nn.log_softmax(apply(actor, physics))
        action = jnp.argmax(log_probs + gumbel, axis=1)
        after = step_physics(physics, action)
        fell = (jnp.abs(after[:, 0]) > 2.4) | (jnp.abs(after[:, 2]) > jnp.pi / 15)
        ended = fell | (elapsed + 1 >= 500)
        following = jnp.where(ended[:, None], fresh, after), jnp.where(ended, 0, elapsed + 1)
        return following, (physics, action, jnp.where(action == 1, log_probs[:, 1], log_probs[:, 0]), ended)

    # Random numbers and values are made in whole batches, outside the loop.
    shape = (workload.steps, workload.envs)
    action_key, reset_key = jax.random.split(key)
    draws = jax.random.gumbel(action_key, (*shape, 2)), jax.random.uniform(reset_key, (*shape, 4), float, -0.05, 0.05)
    envs, (observation, action, log_prob, ended) = jax.lax.scan(step, envs, draws, unroll=unroll)
    values = apply(critic, jnp.concatenate([observation, envs[0][None]]))[..., 0]
    # Time limits count as endings, which spares this peer the values of final observations.
    errors = 1 + GAMMA * values[1:] * ~ended - values[:-1]

    def accumulate(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + GAMMA * LAMBDA * ~row[1] * later
        return advantage, advantage

    _, advantage = jax.lax.scan(accumulate, jnp.zeros(workload.envs), (errors, ended), reverse=True, unroll=unroll)
    rollout = Samples(observation, action, log_prob, advantage, advantage + values[:-1])
    return envs, jax.tree.map(lambda array: array.reshape(samples, *array.shape[2:]), rollout)


def loss(parameters: Parameters, batch: Samples) -> Array:
    log_probs = jax.nn.log_softmax(apply(parameters[0], batch.observation))
    ratio = jnp.exp(jnp.where(batch.action == 1, log_probs[:, 1], log_probs[:, 0]) - batch.log_prob)
    advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
    surrogate = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(axis=1)
    error = apply(parameters[1], batch.observation)[:, 0] - batch.target
    return jnp.mean(0.5 * error**2 - surrogate - 0.01 * entropy)


def descend(learner: Learner, batch: Samples) -> tuple[Learner, None]:
    parameters, moments = learner
    change, moments = optimizer.update(jax.grad(loss)(parameters, batch), moments)
    return (optax.apply_updates(parameters, change), moments), None


@jax.jit
def update(learner: Learner, envs: Envs, key: Array) -> tuple[Learner, Envs, Array]:
    key, rollout_key, shuffle_key = jax.random.split(key, 3)
    envs, rollout = collect(learner[0], envs, rollout_key)
    orders = jax.vmap(lambda key: jax.random.permutation(key, samples))(jax.random.split(shuffle_key, workload.epochs))
    batches = jax.tree.map(lambda array: array[orders.reshape(-1, workload.minibatch)], rollout)
    return jax.lax.scan(descend, learner, batches, unroll=unroll)[0], envs, key


initial = make_network(jax.random.key(1), 2, 0.01), make_network(jax.random.key(2), 1, 1)
fresh_envs = jnp.zeros((workload.envs, 4)), jnp.zeros(workload.envs, int)
state = (initial, optimizer.init(initial)), fresh_envs, jax.random.key(0)


def run() -> None:
    global state
    state = jax.block_until_ready(update(*state))


serve(run, samples)
