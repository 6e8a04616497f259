"""What the peers' runners share. Each is started once and then measures on request, so that its
runs can alternate with whorl's without paying for imports and compilation every time."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    envs: int
    steps: int
    minibatch: int
    epochs: int


def read_workload() -> Workload:
    options = json.loads(sys.argv[1])
    return Workload(options["numEnvs"], options["rolloutSteps"], options["minibatchSize"], options["epochs"])


def serve(run: Callable[[], object], units: int) -> None:
    """For each line of seconds on standard input, repeats `run` for that long and prints its units a second."""
    run()
    print("ready", flush=True)
    for line in sys.stdin:
        start, done = time.perf_counter(), 0
        while done == 0 or time.perf_counter() - start < float(line):
            run()
            done += units
        print(done / (time.perf_counter() - start), flush=True)
