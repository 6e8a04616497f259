"""Plays whorl's servers with the official clients, and prints what they saw."""

import asyncio
import json
import sys
from dataclasses import asdict

from openenv.core.generic_client import GenericEnvClient
from openenv.core.mcp_client import MCPToolClient


async def play(url: str, action: dict[str, object], token: str = "", **options: object) -> dict[str, object]:
    async with GenericEnvClient(url, headers={"Authorization": f"Bearer {token}"}) as env:
        results = [await env.reset(**options)]
        while not results[-1].done:
            results.append(await env.step(action))
        return {"results": [asdict(result) for result in results], "state": await env.state()}


async def use_tools(url: str) -> dict[str, object]:
    async with MCPToolClient(url) as env:
        tools = {tool.name: tool.input_schema for tool in await env.list_tools()}
        began = await env.call_tool("start_episode", seed=3)
        acted = await env.call_tool("act", response=began["observation"]["prompt"].removeprefix("Say "))
        return {"tools": tools, "acted": acted, "steps": (await env.state()).step_count}


async def refusal(url: str) -> str:
    try:
        await play(url, {"respons": ""})
    except RuntimeError as error:
        return str(error)
    return ""


async def main(text: str, numeric: str, calibration: str) -> None:
    reply: dict[str, object] = {"response": "<answer>no idea</answer><confidence>20</confidence>"}
    seen = {
        "text": await play(text, {"response": "no"}, seed=1, task_id="hard", episode_id="first"),
        "numeric": await play(numeric, {"action": [0.5]}, token="dummy", seed=2),
        "calibration": await play(calibration, reply, seed=3),
        "mcp": await use_tools(text),
        "refusal": await refusal(text),
    }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
