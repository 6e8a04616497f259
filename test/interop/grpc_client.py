"""Uses a job service as a Python program would, and prints what it saw as JSON.

Arguments: the service's address, its certificate and its token. The generated modules are on PYTHONPATH.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from whorl.jobs.v1 import jobs_pb2 as pb
from whorl.jobs.v1 import jobs_pb2_grpc

SERVICE = "whorl.jobs.v1.JobService"
address, certificate, token = sys.argv[1:]
tls = grpc.ssl_channel_credentials(Path(certificate).read_bytes())
direct = [("grpc.enable_http_proxy", 0)]
anonymous = grpc.secure_channel(address, tls, direct)
channel = grpc.secure_channel(
    address, grpc.composite_channel_credentials(tls, grpc.access_token_call_credentials(token)), direct
)
jobs = jobs_pb2_grpc.JobServiceStub(channel)


def plain(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def refusal(call: Callable[[], object]) -> str:
    try:
        call()
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return "accepted"


def cartpole(request_id: str = "", options_json: str = '{"hidden": [8]}', **parameters: float) -> Message:
    small = {"num_envs": 4, "rollout_steps": 16, "minibatch_size": 32, "epochs": 1, "total_steps": 640}
    job = pb.PpoJob(env="CartPole-v1", parameters=pb.PpoParameters(**small | parameters), options_json=options_json)
    return pb.StartJobRequest(spec=pb.JobSpec(ppo=job), request_id=request_id)


def run(request: Message) -> dict[str, Any]:
    """Drops the stream after three events, and takes it up again."""
    job = jobs.StartJob(request)
    stream = jobs.WatchJob(pb.WatchJobRequest(id=job.id))
    events = [next(stream) for _ in range(3)]
    stream.cancel()
    events += jobs.WatchJob(pb.WatchJobRequest(id=job.id, after_sequence=events[-1].sequence))
    return {
        "job": plain(jobs.GetJob(pb.GetJobRequest(id=job.id))),
        "events": [plain(event) for event in events],
        **plain(jobs.ListCheckpoints(pb.ListCheckpointsRequest(id=job.id))),
    }


def cancel_and_resume() -> list[str]:
    job = jobs.StartJob(cartpole(total_steps=10**12, rollout_steps=1024))
    states = []
    for _ in range(2):
        for event in jobs.WatchJob(pb.WatchJobRequest(id=job.id, after_sequence=job.sequence)):
            if event.HasField("update"):
                jobs.CancelJob(pb.CancelJobRequest(id=job.id))
            elif event.HasField("state"):
                states.append(pb.JobState.Name(event.state))
        if len(states) == 2:
            job = jobs.ResumeJob(pb.ResumeJobRequest(id=job.id))
    return states


def pages() -> list[list[str]]:
    request, found = pb.ListJobsRequest(page_size=2, state=pb.JOB_STATE_SUCCEEDED), []
    while True:
        page = jobs.ListJobs(request)
        found.append([job.id for job in page.jobs])
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def reflect(job_id: str) -> dict[str, Any]:
    """Makes a call with nothing but what the server says of itself."""
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = DescriptorPool(database)
    services = sorted(pool.FindServiceByName(name).full_name for name in database.get_services())
    method = pool.FindMethodByName(f"{SERVICE}.GetJob")
    request, response = (message_factory.GetMessageClass(kind) for kind in (method.input_type, method.output_type))
    call = channel.unary_unary(f"/{SERVICE}/GetJob", request.SerializeToString, response.FromString)
    return {"services": services, "job": plain(call(request(id=job_id)))}


def health(service: str) -> str:
    answer = health_pb2_grpc.HealthStub(anonymous).Check(health_pb2.HealthCheckRequest(service=service))
    return str(answer.ServingStatus.Name(answer.status))


first = cartpole("first", entropy_coef=0, seed=3, device=pb.DEVICE_CPU)
ppo = run(first)
job_id = ppo["job"]["id"]
market = pb.TradingJob(
    file="prices.csv", parameters=pb.PpoParameters(total_steps=512, num_envs=2), options_json='{"fee": 0}'
)
tree = pb.TreeParameters(num_trees=2, forks_per_tree=1)
tuning = pb.GrpoJob(
    model="tiny",
    data="rows.csv",
    rewards="exactMatch",
    parameters=pb.GrpoParameters(total_steps=2, max_completion_length=4, tree=tree),
)
stranger = jobs_pb2_grpc.JobServiceStub(anonymous)
refused: dict[str, Callable[[], object]] = {
    "range": lambda: jobs.StartJob(cartpole(gae_lambda=1.5)),
    "zero": lambda: jobs.StartJob(cartpole(epochs=0)),
    "twice": lambda: jobs.StartJob(cartpole(options_json='{"gamma": 0.9}', gamma=0.9)),
    "empty": lambda: jobs.StartJob(pb.StartJobRequest()),
    "reused": lambda: jobs.StartJob(cartpole("first")),
    "huge": lambda: jobs.StartJob(cartpole(options_json=" " * 2**18)),
    "absent": lambda: list(jobs.WatchJob(pb.WatchJobRequest(id="none"))),
    "ended": lambda: jobs.CancelJob(pb.CancelJobRequest(id=job_id)),
    "page": lambda: jobs.ListJobs(pb.ListJobsRequest(page_size=-1)),
    "after": lambda: list(jobs.WatchJob(pb.WatchJobRequest(id=job_id, after_sequence=-1))),
    "anonymous": lambda: stranger.StartJob(cartpole()),
    "anonymousStream": lambda: list(stranger.WatchJob(pb.WatchJobRequest(id=job_id))),
    "anonymousReflection": lambda: ProtoReflectionDescriptorDatabase(anonymous).get_services(),
}
seen = {
    "ppo": ppo,
    "repeated": jobs.StartJob(first).id,
    "trading": run(pb.StartJobRequest(spec=pb.JobSpec(trading=market))),
    "grpo": run(pb.StartJobRequest(spec=pb.JobSpec(grpo=tuning))),
    "states": cancel_and_resume(),
    "refusals": {name: refusal(call) for name, call in refused.items()},
    "pages": pages(),
    "reflection": reflect(job_id),
    "health": [health(""), health(SERVICE)],
}
print(json.dumps(seen))
