"""Renders conversations with transformers.
Arguments: a JSON file of {name: {"folder": ..., "time": ..., "chats": [...]}}, and the file for the answers."""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import TokenizersBackend


def encode(tokenizer: TokenizersBackend, chat: dict[str, Any]) -> list[int] | str:
    """The token ids, or the template's complaint."""
    messages = chat["messages"]
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    continued = messages[-1]["role"] == "assistant"
    try:
        ids: list[int] = tokenizer.apply_chat_template(
            messages,
            tools=chat.get("tools"),
            chat_template=chat.get("template"),
            add_generation_prompt=not continued,
            continue_final_message=continued,
            **chat.get("templateOptions", {}),
        )["input_ids"]
    except Exception as error:
        return str(error)
    return ids


def answer(folder: str, time: str, chats: list[dict[str, Any]]) -> list[list[int] | str]:
    tokenizer = TokenizersBackend.from_pretrained(folder)
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromisoformat(time)
        return [encode(tokenizer, chat) for chat in chats]


questions = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
Path(sys.argv[2]).write_text(json.dumps({name: answer(**question) for name, question in questions.items()}))
