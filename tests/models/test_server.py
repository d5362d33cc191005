"""The server with a pretrained model."""

from typing import Literal

import openai
import pydantic
import pytest
from servers import serving

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Capital(pydantic.BaseModel):
    city: Literal["Berlin", "Paris", "Rome"]


def test_it_answers():
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": NAME, "messages": asked, "temperature": 0, "max_tokens": 30}
    with serving(NAME, "--max-batch", 2) as server:
        chat = server.client.chat.completions
        (choice,) = chat.create(**request).choices
        assert ("Paris" in choice.message.content, choice.finish_reason) == (True, "stop")
        pieces = [chunk.choices[0].delta.content for chunk in chat.create(**request, stream=True)]
        assert "".join(filter(None, pieces)) == choice.message.content
        reply = chat.parse(**request, response_format=Capital)
        assert reply.choices[0].message.parsed == Capital(city="Paris")
        assert reply.usage.prompt_tokens_details.cached_tokens > 0
        with pytest.raises(openai.BadRequestError, match="chat template ignores"):
            chat.create(**request, tools=[openai.pydantic_function_tool(Capital)])
