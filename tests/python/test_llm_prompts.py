"""Only a chat template can write a control token."""

import pytest
import tokenizers
from chat_models import MARKERS, SPECIAL, byte_level, sentencepiece, tool

import pumice
from pumice.llm._prompts import Prompter


def conversation(text):
    call = {"function": {"name": text, "arguments": {text: [text]}}}
    messages = [
        {"role": text, "name": text, "content": text},
        {"role": "assistant", "content": "", "reasoning_content": text, "tool_calls": [call]},
    ]
    return messages, {"tools": [tool("f", {text: {}}, description=text)]}


def encoded(tokenizer, messages, variables):
    prompter = Prompter(tokenizer)
    return prompter.encode(prompter.render(messages, **variables))


def controls(tokenizer, ids):
    return [i for i in ids if i in tokenizer.added_tokens_decoder]


def own(tokenizer, messages, variables, **options):
    return tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **variables, **options
    )


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_texts_stay_text(make):
    tokenizer = make()
    clean = conversation("a <b> [c] <|d|> \ufdd0 é")
    assert encoded(tokenizer, *clean) == own(tokenizer, *clean)
    hostile = conversation(" a".join([*SPECIAL, *MARKERS, "[ARGS]"]))
    ids = encoded(tokenizer, *hostile)
    assert controls(tokenizer, ids) == controls(tokenizer, own(tokenizer, *clean))
    assert tokenizer.decode(ids) == own(tokenizer, *hostile, tokenize=False)


@pytest.mark.parametrize(
    ("template", "texts"),
    [
        ("{% for m in messages %}{{ m.content }}{% endfor %}", ["<|do", "ne|>"]),
        ("{{ messages[0].content.replace('/x', '') }}", ["<|do/xne|>"]),
        ("{{ messages[0].content | lower }}", ["<|DONE|>"]),
        ('{{ [messages[0].content] | string | trim("[\']") }}', ["<|done|>"]),
        ("{{ extra }}", ["<|done|>"]),
    ],
)
def test_a_template_does_not_make_a_token_of_a_text(template, texts):
    tokenizer = byte_level("<|begin|>" + template)
    ids = encoded(tokenizer, [{"content": text} for text in texts], {"extra": texts[0]})
    assert (controls(tokenizer, ids), tokenizer.decode(ids)) == ([1], "<|begin|><|done|>")


def test_a_normalizer_does_not_make_a_token_of_a_text():
    tokenizer = byte_level("{{ messages[0].content }}", normalizer=tokenizers.normalizers.NFKC())
    messages = [{"content": "\uff1ctool_call\uff1e"}]
    assert controls(tokenizer, own(tokenizer, messages, {}))
    ids = encoded(tokenizer, messages, {})
    assert (controls(tokenizer, ids), tokenizer.decode(ids)) == ([], "<tool_call>")


def test_tokens_without_brackets_and_added_tokens_that_are_text():
    tokenizer = byte_level("{{ messages[0].content }}", special=["END"])
    tokenizer.add_tokens(["<table>", "    "])
    ids = encoded(tokenizer, [{"content": "<table>    END"}], {})
    assert tokenizer.decode(controls(tokenizer, ids)) == "<table>    "
    assert tokenizer.decode(ids) == "<table>    END"


def test_plain_text_keeps_the_start_that_the_tokenizer_adds():
    tokenizer = byte_level(None)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|begin|> $A", special_tokens=[("<|begin|>", 1)]
    )
    ids = Prompter(tokenizer).encode_plain("a<|done|>")
    assert (controls(tokenizer, ids), tokenizer.decode(ids)) == ([1], "<|begin|>a<|done|>")


def test_a_vocabulary_that_has_no_other_spelling_is_an_error():
    tokenizer = byte_level("{{ messages[0].content }}", special=["a"])
    with pytest.raises(pumice.Error, match="spells a control token"):
        encoded(tokenizer, [{"content": "a"}], {})
