"""The tokenizer of a GGUF file gives the ids of the original."""

import re

import pytest
import torch
import transformers
from gguf_files import CONVERTED, reference, write_gguf
from tokenizers.pre_tokenizers import ByteLevel

import pumice
from pumice.llm import _gguf
from pumice.llm._gguf_pretokenizers import PRE_TOKENIZERS
from pumice.llm._gguf_tokenizer import tokenizer_of
from pumice.llm._gguf_vocabulary import end_ids

TEXTS = ["", " ", "It's 12345.67!\n\n\tnaïve  café ", "日本語 🦙 <|im_end|> x<|im_start|>\r\n  y"]


def file_with(tokens, **keys):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in {"tokens": tokens, **keys}.items()}
    return _gguf.GgufFile(metadata, {}, ["m.gguf"])


def byte_level(pre="qwen2", added=(), **keys):
    tokens = [*sorted(ByteLevel.alphabet()), "ab", "abc"]
    types = [1] * len(tokens) + [kind for _, kind in added]
    tokens += [token for token, _ in added]
    keys = {"model": "gpt2", "pre": pre, "token_type": types, "merges": ["a b"], **keys}
    return file_with(tokens, **keys)


def sentencepiece(**keys):
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -1, "▁a": -2, "▁abc": -4}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *pieces]
    scores = [0.0] * 259 + [float(score) for score in pieces.values()]
    types = [2, 3, 3] + [6] * 256 + [1] * len(pieces)
    return file_with(tokens, model="llama", scores=scores, token_type=types, **keys)


def pieces_of(tokenizer, text):
    return tokenizer.convert_ids_to_tokens(tokenizer.encode(text))


def reloaded(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


def test_a_file_may_have_none():
    assert tokenizer_of(_gguf.read(CONVERTED / "llama.gguf")) is None
    assert tokenizer_of(file_with([], model="no_vocab")) is None
    assert tokenizer_of(file_with([])) is None


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        ("llama-bpe", "I|'M| camelCase| |123|45|!\n"),
        ("qwen2", "I|'M| camelCase| |1|2|3|4|5|!\n"),
        ("gpt-4o", "I'M| camel|Case| |123|45|!\n"),
        ("tekken", "I|'M| camel|Case| |1|2|3|4|5|!\n"),
        ("deepseek-v3", "I|'M| camelCase| |123|45|!\n"),
        ("gpt-2", "I|'|M| camelCase| 12345|!|\n"),
        ("smollm", "I|'|M| camelCase| |1|2|3|4|5|!|\n"),
    ],
)
def test_splits(pre, expected):
    text = expected.replace("|", "")
    splits = tokenizer_of(byte_level(pre)).backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in splits) == expected


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_no_text_is_lost(pre):
    tokenizer = tokenizer_of(byte_level(pre))
    assert [tokenizer.decode(tokenizer.encode(text)) for text in TEXTS] == TEXTS


def test_whole_words_skip_the_merges_only_where_they_should():
    assert pieces_of(tokenizer_of(byte_level("llama-bpe")), "abc") == ["abc"]
    assert pieces_of(tokenizer_of(byte_level("qwen2")), "abc") == ["ab", "c"]


def test_control_and_user_defined_tokens(tmp_path):
    added = [("<|$b:1|>", 3), ("<think>", 4), ("<|im_end|>", 3), ("[PAD]", 5)]
    file = byte_level(added=added, bos_token_id=258, eos_token_id=260, add_bos_token=True)
    file.metadata["tokenizer.chat_template"] = "{{ messages[0].content + eos_token }}"
    made = tokenizer_of(file)
    for tokenizer in (made, reloaded(made, tmp_path)):
        assert len(tokenizer) == 262
        ids = tokenizer.encode("<think>ab<|im_end|>")
        assert ids == [258, 259, 256, 260]
        assert tokenizer.decode(ids, skip_special_tokens=True) == "<think>ab"
        assert 261 not in tokenizer.encode("[PAD]")
        chat = [{"role": "user", "content": "ab"}]
        assert tokenizer.apply_chat_template(chat)["input_ids"] == [256, 260]


def test_sentencepiece(tmp_path):
    made = tokenizer_of(sentencepiece())
    for tokenizer in (made, reloaded(made, tmp_path)):
        assert pieces_of(tokenizer, "abc cabc") == ["<s>", "▁abc", "▁", "c", "a", "bc"]
        assert pieces_of(tokenizer, "é") == ["<s>", "▁", "<0xC3>", "<0xA9>"]
        assert [tokenizer.decode(tokenizer.encode(text)[1:]) for text in TEXTS[:3]] == TEXTS[:3]
    bare = sentencepiece(add_space_prefix=False, add_bos_token=False, add_eos_token=True)
    assert pieces_of(tokenizer_of(bare), "ab") == ["ab", "</s>"]


def test_tokens_that_end_a_turn():
    tokens = ["a", "<|end|>", "<|endoftext|>", "b", "</s>"]
    assert end_ids(file_with(tokens, model="gpt2", eos_token_id=2, eot_token_id=3)) == [2, 3, 1]
    harmony = [*tokens, "<|return|>", "<|call|>"]
    assert end_ids(file_with(harmony, model="gpt2", eos_token_id=5)) == [5, 2, 6]
    assert end_ids(file_with(["a"], model="gpt2", eos_token_id=2**32 - 1)) == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pre": "new"}, "its pre-tokenizer is 'new'; supported are"),
        ({"pre": "default"}, "does not say how its tokenizer splits text"),
        ({"model": "bert"}, "its tokenizer is 'bert'"),
        ({"merges": ["b a"]}, "the merge 'b a' is not within its vocabulary"),
        ({"token_type": [1]}, "has 1 values for 258 tokens"),
        ({"added": [("ab", 1)]}, "has 'ab' twice"),
        ({"bos_token_id": "1"}, "bos_token_id is '1', not of type int"),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(pumice.Error, match=re.escape(cause)):
        tokenizer_of(byte_level(**keys))


@pytest.mark.slow
def test_pretrained_smollm2(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    original = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    path = write_gguf(model, tmp_path / "m.gguf", tokenizer=original)
    made = tokenizer_of(_gguf.read(path))
    chat = [{"role": "user", "content": TEXTS[2]}]
    ids = original.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    for tokenizer in (made, reloaded(made, tmp_path / "tokenizer")):
        assert tokenizer(TEXTS)["input_ids"] == original(TEXTS)["input_ids"]
        assert tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] == ids
    loaded = reference(path)
    assert loaded.generation_config.eos_token_id == [2, 0]
    with torch.no_grad():
        actual, expected = (one(torch.tensor([ids])).logits for one in (loaded, model))
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
