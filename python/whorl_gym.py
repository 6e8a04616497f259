"""Runs Gymnasium environments for whorl, which starts this script; src/envs/gym/python.ts is the other end.

Requests arrive on descriptor 3 and replies leave on 4, so an environment may print what it likes. Each is two
little-endian 32-bit numbers, its kind and the length of its body, and then that body.
"""

import contextlib
import json
import os
import select
import signal
import struct
import sys
import threading
import time
import traceback

REQUESTS, REPLIES, LIFELINE = 3, 4, 5
MAKE, RESET, STEP, CLOSE = range(4)
DONE, FAILED = range(2)
HEADER = struct.Struct("<II")
LONGEST_REQUEST = 2**30
LONGEST_MESSAGE = 20_000
SECONDS_TO_CLOSE = 2
SECONDS_AWAKE = 0.0005


class Refusal(Exception):
    """A failure that needs no traceback. Its arguments are a code of whorl's and a message."""


def require_gymnasium() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise Refusal("PACKAGE_UNAVAILABLE", f"{sys.executable} must be Python 3.10 or later; got {sys.version}")
    try:
        import gymnasium  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "gymnasium":
            raise
        raise Refusal(
            "PACKAGE_UNAVAILABLE",
            f"{sys.executable} has no gymnasium. Run: {sys.executable} -m pip install gymnasium\n"
            "Or name another Python in WHORL_PYTHON or the python option",
        ) from None


class Server:
    def __init__(self) -> None:
        self._closers = contextlib.ExitStack()

    def answer(self, kind: int, body: bytes) -> bytes:
        if kind == STEP:
            return self._copies.step(body)
        if kind == RESET:
            return self._copies.reset(json.loads(body))
        if kind == MAKE:
            request = json.loads(body)
            return self._make(request["id"], request["kwargs"], request["images"], request["count"])
        self.close()
        return b""

    def close(self) -> None:
        self._closers.close()

    def _make(self, env_id: str, kwargs: "dict[str, object]", images: str, count: int) -> bytes:
        require_gymnasium()
        from gymnasium.error import DependencyNotInstalled, DeprecatedEnv, UnregisteredEnv
        from whorl_copies import Copies
        from whorl_spaces import UnsupportedSpace

        try:
            self._copies = Copies(env_id, kwargs, images, count)
        except (DependencyNotInstalled, ImportError) as error:
            raise Refusal("PACKAGE_UNAVAILABLE", f"{error}\nThe Python in use is {sys.executable}") from None
        except UnregisteredEnv as error:
            hint = f'An id that a module registers is written "module:{env_id.split(":")[-1]}"'
            raise Refusal("INVALID_ARGUMENT", f"{error}\n{hint}") from None
        except DeprecatedEnv as error:
            raise Refusal("INVALID_ARGUMENT", str(error)) from None
        except UnsupportedSpace as error:
            raise Refusal("INVALID_ENV", str(error)) from None
        self._closers.callback(self._copies.close)
        first, *others = self._copies.spaces
        if any(other != first for other in others):
            raise Refusal("INVALID_ENV", "Every copy must have the same spaces")
        return json.dumps(first).encode()


def failure(error: Exception) -> bytes:
    code, message = error.args if isinstance(error, Refusal) else ("ENV_FAILED", traceback.format_exc().rstrip())
    if len(message) > LONGEST_MESSAGE:
        message = f"{message[: LONGEST_MESSAGE // 2]}\n...\n{message[-LONGEST_MESSAGE // 2 :]}"
    return json.dumps({"code": code, "message": message}).encode()


def stay_awake() -> None:
    """The next step usually comes sooner than a core that has gone to sleep can wake."""
    deadline = time.perf_counter() + SECONDS_AWAKE
    while time.perf_counter() < deadline and not select.select([REQUESTS], [], [], 0)[0]:
        os.sched_yield()


def serve(server: Server) -> None:
    with open(REQUESTS, "rb") as requests, open(REPLIES, "wb") as replies:
        while len(header := requests.read(HEADER.size)) == HEADER.size:
            kind, length = HEADER.unpack(header)
            if length > LONGEST_REQUEST or len(body := requests.read(length)) < length:
                return
            try:
                status, reply = DONE, server.answer(kind, body)
            except Exception as error:
                status, reply = FAILED, failure(error)
            replies.write(HEADER.pack(status, len(reply)) + reply)
            replies.flush()
            if kind == STEP and hasattr(os, "sched_yield"):
                stay_awake()


def follow_parent() -> None:
    """Ends this process soon after whorl's, even if an environment is stuck."""
    with contextlib.suppress(OSError):
        os.read(LIFELINE, 1)
    time.sleep(SECONDS_TO_CLOSE)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def main() -> None:
    for descriptor in (REQUESTS, REPLIES, LIFELINE):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=follow_parent, daemon=True).start()
    # Ctrl-C is for whorl, which saves and then closes the environments.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # So that "module:Name-v0" finds a module in the working folder.
    sys.path.append(os.getcwd())
    with contextlib.closing(Server()) as server, contextlib.suppress(ConnectionError):
        serve(server)


if __name__ == "__main__":
    main()
