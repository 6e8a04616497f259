"""bench/openenv-tally.ts on the official OpenEnv server. Arguments: uvicorn's WebSocket backend, and its processes."""

import os
import socket
import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from pydantic import Field


class Choice(Action):
    action: int = Field(ge=0, le=1)


class Totals(Observation):
    observation: list[float]


class Tally(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed: int = 0) -> Totals:
        self.seed, self.steps, self.total = seed, 0, 0
        return Totals(observation=[seed, 0, 0])

    def step(self, action: Choice) -> Totals:
        self.steps += 1
        self.total += action.action
        return Totals(observation=[self.seed, self.steps, self.total], reward=action.action)

    # The server would otherwise hand each step to a thread, which is slower.
    async def step_async(self, action: Choice) -> Totals:
        return self.step(action)

    @property
    def state(self) -> State:
        return State(step_count=self.steps)


backend, processes = sys.argv[1], int(sys.argv[2])
app = create_fastapi_app(Tally, Choice, Totals, max_concurrent_envs=2048)
config = uvicorn.Config(
    app, loop="uvloop", ws=backend, ws_per_message_deflate=False, ws_ping_interval=None, log_level="critical"
)
# A port for each process, so that the sessions can be shared evenly.
listeners = [socket.create_server(("127.0.0.1", 0), backlog=2048) for _ in range(processes)]
print(",".join(f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners), flush=True)
own = next((listener for listener in listeners[1:] if os.fork() == 0), listeners[0])
uvicorn.Server(config).run([own])
