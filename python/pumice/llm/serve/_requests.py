"""The bodies of requests, and what is wrong with them."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic_core
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from ._errors import ApiError, unsupported

MAX_DEPTH = 64

T = TypeVar("T")
Many = Annotated[list[T], Field(fail_fast=True)]

# They describe a request, or hint at how to serve it, and no reply depends on them.
_ANNOTATIONS = {
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
}
# Parameters that are not honoured, with the values that ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "cache_prompt": [True],
    "echo": [False],
    "function_call": ["none"],
    "functions": [[]],
    "logit_bias": [{}],
    "min_tokens": [0],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "store": [False],
    "suffix": [""],
    "typical_p": [1],
    "verbosity": ["medium"],
}


def _shallow(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inside for item in items if isinstance(item, (dict, list))]
        if not level:
            return value
    raise ValueError(f"is nested more than {MAX_DEPTH} levels deep")


Object = Annotated[dict[str, Any], AfterValidator(_shallow)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]


class _Part(BaseModel):
    """A null is the same as leaving the field out."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("should be an object")
        return {key: value for key, value in data.items() if value is not None}


class _Echoed(_Part):
    """Clients send these back with whatever they or another server have added to them."""

    model_config = ConfigDict(extra="ignore")


def _text_of(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise ValueError(f"can only have parts of text, and one has the type {kind!r}")
        texts.append(part[kind])
    return "".join(texts)


def _arguments_of(text: Any) -> Any:
    if not isinstance(text, str):
        raise ValueError("should be a string of JSON")
    return pydantic_core.from_json(text.strip() or "{}", allow_inf_nan=False)


class CalledFunction(_Echoed):
    name: Name
    arguments: Annotated[Object, BeforeValidator(_arguments_of)] = {}


class ToolCall(_Echoed):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_text_of)] = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: Many[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"needs content and no tool_calls, as its role is {self.role}")
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("needs a tool_call_id, as its role is tool")
        return self


class Function(_Echoed):
    name: Name
    description: str = ""
    parameters: Object = Field(default_factory=dict)
    strict: bool = False


class Tool(_Echoed):
    type: Literal["function"]
    function: Function
    as_sent: Object  # A template prints it with the client's order of keys.

    @model_validator(mode="before")
    @classmethod
    def _keep_original(cls, data: Any) -> Any:
        return data | {"as_sent": data} if isinstance(data, dict) else data


class ToolChoice(_Part):
    mode: Literal["none", "auto", "required"]
    tools: Many[Tool] | None = None  # None for all
    is_named: bool = False


def _tool_choice_of(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return {"mode": choice}
    if choice.get("type") == "allowed_tools":
        return choice.get("allowed_tools")
    return {"mode": "required", "tools": [choice], "is_named": True}


class JsonSchema(_Part):
    name: str = ""
    description: str = ""
    schema_: Object = Field(default_factory=dict, alias="schema")
    strict: bool = False


class ResponseFormat(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("has a json_schema if, and only if, that is its type")
        return self

    def answer_schema(self) -> dict[str, Any] | None:
        if self.json_schema is not None:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None


class StreamOptions(_Part):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False
    continuous_usage_stats: Literal[False] = False


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Request(_Part):
    stream_options: StreamOptions = StreamOptions()
    model: str = ""
    stream: bool = False
    n: int = Field(1, ge=1, le=128)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Annotated[
        Many[Annotated[str, Field(max_length=1024)]], Field(max_length=64), BeforeValidator(_listed)
    ] = []
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    ignore_eos: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")

    SAMPLING: ClassVar = {
        "temperature",
        "top_p",
        "top_k",
        "min_p",
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
    }

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            data = pydantic_core.from_json(body, allow_inf_nan=False)
        except ValueError as cause:
            raise ApiError(f"the body is not valid JSON: {cause}") from None
        if not isinstance(data, dict):
            raise ApiError("the body must be a JSON object")
        known = cls.model_fields
        for name, value in data.items():
            is_idle = value is None or name in _ANNOTATIONS or value in _NEUTRAL.get(name, [])
            if name not in known and not is_idle:
                raise unsupported(name)
        try:
            return cls.model_validate({name: data[name] for name in known if name in data})
        except ValidationError as cause:
            raise _first_fault(cause) from None


def _first_fault(error: ValidationError) -> ApiError:
    fault = error.errors(include_url=False, include_input=False)[0]
    steps = [step for step in fault["loc"] if step != "as_sent"]
    if steps[0] in ("tool_choice", "prompt", "stop"):  # They have been reshaped.
        del steps[1:]
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
    if fault["type"] in ("extra_forbidden", "none_required"):
        return unsupported(param)
    if fault["type"] == "missing":
        message = f"{param} lacks {fault['loc'][-1]}" if steps == ["tool_choice"] else None
        return ApiError(message or f"{param} is required", param, "missing_required_parameter")
    reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return ApiError(f"{param}: {reason}", param, "invalid_value")


class ChatRequest(Request):
    messages: Many[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    tools: Many[Tool] = Field(default_factory=list, max_length=512)
    tool_choice: Annotated[ToolChoice, BeforeValidator(_tool_choice_of)] = ToolChoice(mode="auto")
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    chat_template_kwargs: Object = Field(default_factory=dict)


def _prompts_of(prompt: Any) -> list[str | list[int]]:
    def is_prompt(item: Any) -> bool:
        return isinstance(item, str) or (isinstance(item, list) and set(map(type, item)) <= {int})

    if is_prompt(prompt):
        return [prompt]
    if isinstance(prompt, list) and all(map(is_prompt, prompt)):
        return prompt
    raise ValueError("should be a string, a list of token ids, or a list of either")


class CompletionRequest(Request):
    prompt: Annotated[list[Any], BeforeValidator(_prompts_of), Field(max_length=2048)]
    max_tokens: int = Field(16, ge=0)
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: bool = False
