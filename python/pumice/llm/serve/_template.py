"""What a chat template does with tools and reasoning, found by rendering made-up conversations."""

import hashlib
import inspect
import re
from typing import Any

from .._prompts import Prompter, Rendering, TemplateError
from ._call_probes import (
    CALL,
    CUSTOMARY_WRITERS,
    FUNCTION,
    NAME,
    Writer,
    learn_syntax,
    shared_start,
)
from ._calls import CALL_ID, Call, Syntax
from ._errors import ApiError, unsupported
from ._requests import ChatRequest, Message, Tool

_QUESTION = {"role": "user", "content": "probe_question"}
_ANSWER = "probe_answer"
_TOOLS = [{"type": "function", "function": FUNCTION.model_dump(exclude={"strict"})}]

_THINKING_END = re.compile(r"</([\w|]+[:|])?think(ing)?(:\w+)?>|\[/THINK\]")
_OTHER_THINKING = {"<|START_THINKING|>": "<|END_THINKING|>", "<|channel>thought": "<channel|>"}
_NOT_VARIABLES = {"self", "messages", "conversations", "raise_exception", "strftime_now"}


def _thinking_markers(text: str) -> tuple[str, str] | None:
    if end := _THINKING_END.search(text):
        return end[0].replace("/", ""), end[0]
    return next((pair for pair in _OTHER_THINKING.items() if pair[1] in text), None)


class Template:
    """`ends` are the texts of the tokens that end a reply."""

    def __init__(self, prompter: Prompter, ends: list[str]) -> None:
        self._prompter = prompter
        self._ends = ends
        source, tokenizer = prompter.template, prompter.tokenizer
        self._reserved = {
            *_NOT_VARIABLES,
            *inspect.signature(tokenizer.apply_chat_template).parameters,
            *tokenizer.special_tokens_map,
        }
        self.has_channels = "<|channel|>" in source and "<|message|>" in source
        self.thinks = _thinking_markers(source) is not None
        self.thinking = _thinking_markers(source + " ".join(prompter.controls))

        self._quotes_arguments = False
        # Most templates take arguments as a mapping. The others fail, or print it as Python does.
        as_mapping = self._turn([CALL])
        self._quotes_arguments = not as_mapping or str(CALL.arguments) in as_mapping
        self._needs_short_ids = bool(self._turn([CALL])) and not self._turn([CALL], CALL_ID * 3)
        self._writes_calls = NAME in self._write([CALL])
        self._customary: Writer | None = None
        self.syntax: Syntax | None = None
        self._lists_tools = NAME in self._try([_QUESTION])
        if self._writes_calls and not self.has_channels:
            self.syntax = learn_syntax(self._write, tokenizer)
        elif self._lists_tools and not self.has_channels:
            places = (source, prompter.controls)
            if known := [mark for place in places for mark in CUSTOMARY_WRITERS if mark in place]:
                self._customary = CUSTOMARY_WRITERS[known[0]]
                self.syntax = learn_syntax(self._customary, tokenizer)

    def _try(self, messages: list[dict[str, Any]]) -> str:
        try:
            return self._prompter.apply_template(messages, tools=_TOOLS)
        except TemplateError:
            return ""

    def _call(self, call: Call, call_id: str) -> dict[str, Any]:
        arguments = call.arguments_json() if self._quotes_arguments else call.arguments
        function = {"name": call.name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def _turn(self, calls: list[Call], call_id: str = CALL_ID) -> str:
        """All that follows the question, when the assistant makes these calls or else answers."""
        message: dict[str, Any] = {"role": "assistant", "content": "" if calls else _ANSWER}
        if calls:
            message["tool_calls"] = [self._call(call, call_id) for call in calls]
        return self._try([_QUESTION, message]).rpartition(_QUESTION["content"])[2]

    def _write(self, calls: list[Call]) -> str:
        """The calls as the model would write them, without what frames any turn."""
        before, _, after = self._turn([]).partition(_ANSWER)
        text = self._turn(calls)
        text = text.removeprefix(shared_start(text, before)).lstrip()
        for marker in self.thinking or ():
            text = text.removeprefix(marker).lstrip()
        if found := [at for end in self._ends if (at := text.find(end)) >= 0]:
            return text[: min(found)].rstrip()
        return text.removesuffix(after).rstrip()

    def _id(self, call_id: str) -> str:
        if self._needs_short_ids and not re.fullmatch(r"[a-zA-Z0-9]{9}", call_id):
            return hashlib.sha256(call_id.encode()).hexdigest()[:9]
        return call_id

    def _message(self, message: Message, called: dict[str, str]) -> dict[str, Any]:
        """`called` has the names of the calls so far, by their ids."""
        role = "system" if message.role == "developer" else message.role
        content = message.content or message.refusal or ""
        result: dict[str, Any] = {"role": role, "content": content}
        if name := message.name or called.get(message.tool_call_id or ""):
            result["name"] = name
        if message.tool_call_id is not None:
            result["tool_call_id"] = self._id(message.tool_call_id)
        if message.reasoning_content:
            result["reasoning_content"] = message.reasoning_content
            if not (content and message.tool_calls):  # Templates with channels refuse all three.
                result["thinking"] = message.reasoning_content
        called |= {call.id: call.function.name for call in message.tool_calls}
        calls = [Call(call.function.name, call.function.arguments) for call in message.tool_calls]
        if calls and self._writes_calls:
            ids = [self._id(call.id) for call in message.tool_calls]
            result["tool_calls"] = list(map(self._call, calls, ids))
        elif calls and self._customary:
            result["content"] = "\n".join(filter(None, [content, self._customary(calls)]))
        elif calls:
            raise unsupported("messages", "has tool_calls, which the model's chat template ignores")
        return result

    def _variables(self, request: ChatRequest) -> dict[str, Any]:
        variables, source = request.chat_template_kwargs, self._prompter.template
        for name in variables:
            if name in self._reserved or not name.isidentifier():
                raise unsupported(f"chat_template_kwargs.{name}", "cannot be set")
        effort = request.reasoning_effort
        if effort == "none" and "enable_thinking" in source:
            return {"enable_thinking": False} | variables
        if effort and "reasoning_effort" in source:
            return {"reasoning_effort": effort} | variables
        if effort in (None, "medium") or (effort == "none" and not self.thinks):
            return variables
        raise unsupported("reasoning_effort", f"cannot be {effort} with this model's chat template")

    def render(self, request: ChatRequest, tools: list[Tool]) -> Rendering:
        if not self._prompter.template:
            raise ApiError("the model has no chat template; use /v1/completions", "messages")
        if tools and not self._lists_tools:
            raise unsupported("tools", "is not supported, as the model's chat template ignores it")
        if tools and not self.syntax and not self.has_channels:
            raise unsupported(
                "tools", "is not supported, as the model's syntax for calls is unknown"
            )
        called: dict[str, str] = {}
        messages = [self._message(message, called) for message in request.messages]
        variables = self._variables(request)
        try:
            as_sent = [tool.as_sent for tool in tools]
            return self._prompter.render(messages, tools=as_sent or None, **variables)
        except TemplateError:
            if not tools:
                raise
        # Some templates need what the protocol leaves optional.
        return self._prompter.render(messages, tools=list(map(_filled_in, tools)), **variables)


def _filled_in(tool: Tool) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | tool.function.parameters
    if isinstance(properties := parameters["properties"], dict):
        parameters["properties"] = {
            name: {"description": ""} | schema if isinstance(schema, dict) else schema
            for name, schema in properties.items()
        }
    function = tool.function.model_dump(include={"name", "description"})
    return {"type": "function", "function": function | {"parameters": parameters}}
