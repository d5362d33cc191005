"""From a request to the sequences that answer it. This is the slow part, and runs on any thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..._core import Error
from .. import LanguageModel
from .._prompts import Prompter, Rendering, end_ids
from ._choices import Choice
from ._constraints import Allowed, Constraints, check_schema
from ._engine import Sequence
from ._errors import ApiError, unsupported
from ._lark import literal
from ._replies import Blocks, Channels, Layout, Reader, Wishes
from ._requests import ChatRequest, CompletionRequest, Request
from ._responses import ChatForm, CompletionForm, Form
from ._template import Template
from ._text import Vocabulary

# The seeds of a request's choices are this far apart, so that they are not the next request's.
_SEED_STRIDE = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Job:
    request: Request
    form: Form
    choices: list[Choice]
    prompt_tokens: int

    def usage(self) -> dict[str, Any]:
        generated = sum(choice.tokens for choice in self.choices)
        # Each prompt counts once, and so only the first of its choices tells what was cached.
        firsts = self.choices[:: self.request.n]
        cached = sum(choice.sequence.cached_tokens or 0 for choice in firsts)
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": generated,
            "total_tokens": self.prompt_tokens + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


@contextmanager
def _blaming(param: str | None) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ApiError(str(error), param) from None


def _wishes(request: ChatRequest) -> Wishes:
    choice = request.tool_choice
    functions = {tool.function.name: tool.function for tool in request.tools}
    if len(functions) < len(request.tools):
        raise ApiError("tools has two functions of one name", "tools")
    if choice.tools is not None:
        names = [tool.function.name for tool in choice.tools]
        if unknown := [name for name in names if name not in functions]:
            raise ApiError(f"tool_choice names {unknown[0]}, which is not in tools", "tool_choice")
        functions = {name: functions[name] for name in names}
    if choice.mode == "required" and not functions:
        raise ApiError("tool_choice requires a call, but there are no tools", "tool_choice")
    return Wishes(
        request.response_format.answer_schema(),
        {} if choice.mode == "none" else functions,
        must_call=choice.mode == "required",
        several_calls=request.parallel_tool_calls and not choice.is_named,
    )


class Planner:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self.max_length = model.max_length
        self.defaults: dict[str, Any] = {"temperature": 1.0} | model.sampling_defaults
        tokenizer = model.tokenizer
        self._prompter = prompter = Prompter(tokenizer)
        self._vocabulary = vocabulary = Vocabulary(tokenizer, model.vocabulary_size)
        self._ends = end_ids(model)
        ends = [vocabulary.spellings[end].decode(errors="replace") for end in self._ends]
        self._template = template = Template(prompter, list(filter(None, ends)))
        markup = " ".join(template.thinking or ())
        if template.has_channels:
            markup = Channels.MARKUP
            if Channels.CALL_END in prompter.controls:
                self._ends = sorted({*self._ends, prompter.controls[Channels.CALL_END]})
        self._chat_table = vocabulary.table_with(markup)
        markup += template.syntax.markup if template.syntax else ""
        self._markup_table = vocabulary.table_with(markup)
        self._constraints = Constraints(tokenizer, self._markup_table, self._ends)
        # The first use of each is slow, and keeps other threads from running.
        prompter.encode_raw("a")
        if prompter.template:
            _ = prompter.guarded_tokenizer

    def chat(self, body: bytes) -> Job:
        request = ChatRequest.parse(body)
        if request.top_logprobs and not request.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true", "top_logprobs")
        if len(request.messages) >= self.max_length:
            raise self._too_long("messages", f"at least {len(request.messages)}")
        wishes = _wishes(request)
        with _blaming("messages"):
            rendering = self._template.render(request, request.tools if wishes.functions else [])
            self._check_text(rendering.text, "messages")
            prompt = self._checked(self._prompter.encode(rendering), "messages")
        layout = self._layout(wishes, rendering)
        has_markup = wishes.functions or wishes.need_grammar
        table = self._markup_table if has_markup else self._chat_table
        choices = self._choices(
            request,
            [prompt],
            request.max_completion_tokens or request.max_tokens or self.max_length,
            request.top_logprobs if request.logprobs else None,
            self._allowed(request, wishes, layout, request.n),
            [layout.reader() for _ in range(request.n)],
            table,
        )
        form = ChatForm(self._vocabulary.spellings, table, request.logprobs)
        return Job(request, form, choices, len(prompt))

    def completion(self, body: bytes) -> Job:
        request = CompletionRequest.parse(body)
        if request.echo and request.logprobs is not None:
            raise unsupported("echo", "is not supported together with logprobs")
        count = len(request.prompt) * request.n
        if count > 2048:
            raise ApiError(f"the prompts and n make {count} sequences; at most 2048 may", "n")
        prompts = list(map(self._completion_prompt, request.prompt))
        wishes = Wishes(request.response_format.answer_schema())
        table = self._markup_table if wishes.need_grammar else self._vocabulary.table
        choices = self._choices(
            request,
            prompts,
            request.max_tokens,
            request.logprobs,
            self._allowed(request, wishes, Blocks(wishes), count),
            [Reader() for _ in range(count)],
            table,
        )
        is_needed = request.echo or request.logprobs is not None
        texts = [self._text_of(prompt) if is_needed else "" for prompt in request.prompt]
        form = CompletionForm(
            self._vocabulary.spellings,
            request.logprobs is not None,
            [text for text in texts for _ in range(request.n)],
            request.echo,
        )
        return Job(request, form, choices, sum(map(len, prompts)))

    def _text_of(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return b"".join(self._vocabulary.table[i] for i in prompt).decode(errors="replace")

    def _completion_prompt(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            self._check_text(prompt, "prompt")
            prompt = self._prompter.encode_raw(prompt)
        return self._checked(prompt, "prompt")

    def _too_long(self, param: str, tokens: str) -> ApiError:
        # Agents look for these words, and then shorten the conversation.
        message = (
            f"This model's maximum context length is {self.max_length} tokens, with the reply, "
            f"and the prompt has {tokens}. Shorten it, or start the server with a larger "
            "--max-length."
        )
        return ApiError(message, param, "context_length_exceeded")

    def _check_text(self, text: str, param: str) -> None:
        """Tokenizing megabytes would take seconds."""
        least = len(text) // max(self._vocabulary.longest, 1)
        if least >= self.max_length:
            raise self._too_long(param, f"at least {least}")

    def _checked(self, prompt: list[int], param: str) -> list[int]:
        size = self._model.vocabulary_size
        if len(prompt) >= self.max_length:
            raise self._too_long(param, str(len(prompt)))
        if not prompt:
            raise ApiError(f"{param} has no tokens", param)
        if min(prompt) < 0 or max(prompt) >= size:
            raise ApiError(f"{param} has a token id that is not from 0 to {size - 1}", param)
        return prompt

    def _layout(self, wishes: Wishes, rendering: Rendering) -> Layout:
        template = self._template
        if template.has_channels:
            return Channels(wishes)
        is_thinking, may_think = False, None
        if template.thinking:
            start, end = template.thinking
            prompt = rendering.guarded.rstrip()
            is_thinking = prompt.endswith(start)
            if template.thinks and not prompt.endswith(end):
                token = self._prompter.controls.get(start)
                may_think = literal(start) if token is None else f"<[{token}]>"
        drops_space = self._vocabulary.drops_first_space
        return Blocks(
            wishes, template.syntax, template.thinking, is_thinking, may_think, drops_space
        )

    def _allowed(
        self, request: Request, wishes: Wishes, layout: Layout, count: int
    ) -> list[Allowed] | None:
        if not wishes.need_grammar:
            return None
        param = "tools" if wishes.must_call or wishes.schema is None else "response_format"
        if request.ignore_eos:
            raise unsupported("ignore_eos", f"is not supported where {param} is enforced")
        check_schema(wishes.schema, "response_format")
        for function in wishes.functions.values():
            check_schema(function.parameters, "tools")
        return self._constraints.compile(layout.grammar(), param, count)

    def _choices(
        self,
        request: Request,
        prompts: list[list[int]],
        max_tokens: int,
        logprobs: int | None,
        allowed: list[Allowed] | None,
        readers: list[Reader],
        table: list[bytes],
    ) -> list[Choice]:
        sampling = self.defaults | request.model_dump(include=Request.SAMPLING, exclude_none=True)
        if sampling.get("top_k", 0) <= 0:
            sampling["top_k"] = None
        if sampling.get("top_p", 1) < 1e-6 or sampling["temperature"] < 1e-6:
            sampling |= {"top_p": None, "temperature": 0.0}
        ends = [] if request.ignore_eos else self._ends
        choices = []
        for index, reader in enumerate(readers):
            prompt, seed = prompts[index // request.n], request.seed
            with _blaming(None):
                stream = self._model.generate(
                    prompt,
                    min(max_tokens, self.max_length),
                    stop_ids=ends,
                    seed=None if seed is None else seed + index % request.n * _SEED_STRIDE,
                    logprobs=logprobs,
                    allowed=allowed[index] if allowed else None,
                    **sampling,
                )
            sequence = Sequence(stream, logprobs is not None)
            choices.append(Choice(index, sequence, reader, table, ends, request.stop))
        return choices
