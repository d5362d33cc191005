"""The tokens of a GGUF file: their texts, their types, and those with a role."""

from typing import Any

from ._gguf import GgufFile, quoted

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4

_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
# Many files name only one of the tokens that end a turn.
_END_TOKENS = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<EOT>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
}


def setting(file: GgufFile, key: str, kind: type, default: Any = None) -> Any:
    value = file.metadata.get(f"tokenizer.{key}")
    if value is not None and type(value) is not kind:
        raise file.error(f"tokenizer.{key} is {quoted(value)}, not of type {kind.__name__}")
    return default if value is None else value


def array(file: GgufFile, key: str, *kinds: type) -> list[Any]:
    values: list[Any] = setting(file, f"ggml.{key}", list, [])
    if values and type(values[0]) not in kinds:
        raise file.error(f"tokenizer.ggml.{key} is not a list of {kinds[0].__name__}")
    return values


def tokenizer_model(file: GgufFile) -> str | None:
    name: str = setting(file, "ggml.model", str, "none")
    return None if name in ("none", "no_vocab") else name


def tokens_of(file: GgufFile) -> list[str]:
    return array(file, "tokens", str) if tokenizer_model(file) else []


def for_tokens(file: GgufFile, key: str, default: float, *kinds: type) -> list[Any]:
    count = len(tokens_of(file))
    values = array(file, key, *kinds) or [default] * count
    if len(values) < count:
        raise file.error(f"tokenizer.ggml.{key} has {len(values)} values for {count} tokens")
    return values[:count]


def special_id(file: GgufFile, role: str) -> int | None:
    """As in llama.cpp, an id outside the vocabulary stands for none."""
    default = _SENTENCEPIECE_IDS.get(role) if tokenizer_model(file) == "llama" else None
    number: int | None = setting(file, f"ggml.{role}_token_id", int, default)
    embeddings = file.tensors.get("token_embd.weight")
    count = len(tokens_of(file)) or (embeddings.shape[0] if embeddings else 0)
    return number if number is not None and 0 <= number < count else None


def end_ids(file: GgufFile) -> list[int]:
    """All tokens that end a turn, the file's EOS first."""
    known = {token: i for i, token in enumerate(tokens_of(file)) if token in _END_TOKENS}
    if "<|return|>" in known and "<|call|>" in known:
        # In the Harmony format it ends one message, such as the reasoning, of a longer turn.
        known.pop("<|end|>", None)
    named = (special_id(file, role) for role in ("eos", "eot", "eom"))
    return list(dict.fromkeys([*(i for i in named if i is not None), *known.values()]))
