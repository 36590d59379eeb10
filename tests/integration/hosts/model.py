"""A scripted model that serves the four LLM APIs that hosts use.

Each `build_*_events` function parses one API's request and returns the streamed events of one model turn.
"""

import json
from typing import NamedTuple


class ScriptedCall(NamedTuple):
    tool: str
    arguments: dict


class ScriptedModel:
    """A MockServer handler. `choose_call` maps the tool results so far to the next ScriptedCall, or None to stop."""

    def __init__(self, choose_call):
        self.choose_call, self.results = choose_call, []

    def __call__(self, exchange):
        path = exchange.recorded_request.path
        build_events = next((builder for suffix, builder in EVENT_BUILDERS.items() if path.endswith(suffix)), None)
        if build_events is None:
            return exchange.respond({"input_tokens": 1, "totalTokens": 1}, 200 if exchange.command == "POST" else 404)
        events = build_events(exchange.recorded_request.json, self._get_next_call)
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        terminator = "data: [DONE]\n\n" if build_events is build_chat_completions_events else ""
        return exchange.respond((stream + terminator).encode(), content_type="text/event-stream")

    def _get_next_call(self, tools, results):
        """Return the next call, or None. Requests without tools, such as for a conversation title, get no call."""
        if not tools:
            return None
        self.results = [extract_text(result) for result in results]
        call = self.choose_call(self.results)
        return call and call._replace(tool=next((name for name in tools if name.endswith(call.tool)), call.tool))


def extract_text(value):
    if isinstance(value, dict):
        return extract_text(list(value.values()))
    return "\n".join(map(extract_text, value)) if isinstance(value, list) else str(value)


def build_messages_events(request, get_next_call):
    blocks = [
        block for message in request["messages"] if isinstance(message["content"], list) for block in message["content"]
    ]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    call = get_next_call([tool["name"] for tool in request.get("tools", [])], results)
    if call:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message_fields = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": request["model"]}
    return [
        {"type": "message_start", "message": message_fields | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def build_responses_events(request, get_next_call):
    """Build Responses API events. Codex's model calls tools from JavaScript, through one tool named `exec`."""
    results = [item["output"] for item in request["input"] if item.get("type", "").endswith("_output")]
    tools = request.get("tools", []) + [tool for item in request["input"] for tool in item.get("tools", [])]
    namespaces = [tool["name"] for tool in tools if any(inner["name"] == "exec" for inner in tool.get("tools", []))]
    if call := get_next_call(["exec"] if tools else [], results):
        code = f"text(await tools.mcp__shop__{call.tool}({json.dumps(call.arguments)}))"
        item = {"type": "custom_tool_call", "call_id": f"call_{len(results)}", "name": "exec", "input": code}
        item |= {"namespace": namespaces[0]} if namespaces else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    return [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{len(results)}", "output": [item]}},
    ]


def build_generate_content_events(request, get_next_call):
    parts = [part for content in request["contents"] for part in content["parts"]]
    results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
    tools = [
        declaration["name"] for tool in request.get("tools", []) for declaration in tool.get("functionDeclarations", [])
    ]
    call = get_next_call(tools, results)
    part = {"functionCall": {"name": call.tool, "args": call.arguments}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def build_chat_completions_events(request, get_next_call):
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    call = get_next_call([tool["function"]["name"] for tool in request.get("tools", [])], results)
    delta = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{len(results)}", "type": "function", "function": function}]}
    return [{"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}]}]


EVENT_BUILDERS = {
    "/messages": build_messages_events,
    "/responses": build_responses_events,
    ":streamGenerateContent": build_generate_content_events,
    "/chat/completions": build_chat_completions_events,
}
