"""Two environments on the official server, under /guess and /line. Prints the port."""

import socket

import uvicorn
from fastapi import FastAPI
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from pydantic import Field


class Reply(Action):
    response: str


class Riddle(Observation):
    text: str


class Move(Action):
    action: int = Field(ge=0, le=1)


class Place(Observation):
    position: float
    out_of_time: bool = False


class Base(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    @property
    def state(self) -> State:
        return State()


class Guess(Base):
    def reset(self, seed: int = 0) -> Riddle:
        self.word = str(seed % 10)
        return Riddle(text=f"Say {self.word}")

    def step(self, action: Reply) -> Riddle:
        if action.response == "boom":
            raise RuntimeError("It blew up")
        if action.response == self.word:
            return Riddle(text="", reward=1, done=True, metadata={"info": {"right": True}})
        return Riddle(text="Again")


class Line(Base):
    """Pays 1 for reaching 3, within 8 steps."""

    def reset(self) -> Place:
        self.position = self.steps = 0
        return Place(position=0)

    def step(self, action: Move) -> Place:
        self.position += 2 * action.action - 1
        self.steps += 1
        won = self.position == 3
        late = self.steps == 8 and not won
        return Place(position=self.position / 3, reward=won, done=won or late, out_of_time=late)


app = FastAPI()
app.mount("/guess", create_fastapi_app(Guess, Reply, Riddle, max_concurrent_envs=2))
app.mount("/line", create_fastapi_app(Line, Move, Place, max_concurrent_envs=8))
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
