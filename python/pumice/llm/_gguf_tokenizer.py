"""Making a `transformers` tokenizer from a GGUF file."""

from typing import Any

from .._core import Error
from ._checkpoints import import_transformers
from ._gguf import GgufFile, quoted
from ._gguf_pretokenizers import PRE_TOKENIZERS, STRIPPING_ARCHITECTURES, PreTokenizer
from ._gguf_vocabulary import (
    CONTROL,
    NORMAL,
    UNKNOWN,
    USER_DEFINED,
    array,
    end_ids,
    for_tokens,
    setting,
    special_id,
    tokenizer_model,
    tokens_of,
)

_SPACE = "\u2581"
_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")
_MAX_PIECE_LENGTH = 256


def _ids_by_token(file: GgufFile) -> dict[str, int]:
    tokens = [token or f"[EMPTY_{i}]" for i, token in enumerate(tokens_of(file))]
    ids = {token: i for i, token in enumerate(tokens)}
    if not ids:
        raise file.error("its tokenizer has no tokens")
    if len(ids) < len(tokens):
        twice = next(token for i, token in enumerate(tokens) if ids[token] != i)
        raise file.error(f"its vocabulary has {quoted(twice)} twice")
    embeddings = file.tensors.get("token_embd.weight")
    if embeddings and embeddings.shape[0] < len(ids):
        raise file.error(f"it has {len(ids)} tokens, but {embeddings.shape[0]} embeddings")
    return ids


def _pre_tokenizer(file: GgufFile) -> PreTokenizer:
    name = setting(file, "ggml.pre", str, "default")
    if name == "default":
        raise file.unsupported(
            "it does not say how its tokenizer splits text (tokenizer.ggml.pre); "
            "convert it again with a newer llama.cpp"
        )
    if name not in PRE_TOKENIZERS:
        known = ", ".join(sorted(PRE_TOKENIZERS))
        raise file.unsupported(f"its pre-tokenizer is {quoted(name)}; supported are {known}")
    return PRE_TOKENIZERS[name]


def _stored_merges(file: GgufFile, ids: dict[str, int]) -> list[tuple[str, str]]:
    merges = []
    for merge in array(file, "merges", str):
        left, _, right = merge.partition(" ")
        if left not in ids or right not in ids or left + right not in ids:
            raise file.error(f"the merge {quoted(merge)} is not within its vocabulary")
        merges.append((left, right))
    return merges


def _byte_level(file: GgufFile, ids: dict[str, int]) -> Any:
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    pre = _pre_tokenizer(file)
    tokenizer = Tokenizer(
        models.BPE(ids, _stored_merges(file, ids), ignore_merges=pre.ignore_merges)
    )
    if setting(file, "ggml.normalizer.nfc", bool, pre.nfc):
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(split), "isolated") for split in pre.splits]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _merges_by_score(file: GgufFile, ids: dict[str, int]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the token with the highest score."""
    scores = for_tokens(file, "scores", 0.0, float, int)
    types = for_tokens(file, "token_type", NORMAL, int)
    pieces = [t for t, i in ids.items() if types[i] == NORMAL and len(t) <= _MAX_PIECE_LENGTH]
    # Runs of spaces have equal scores. The leftmost run grows first if longer ones rank higher.
    pieces.sort(key=lambda token: (-scores[ids[token]], -len(token)))
    return [
        (token[:cut], token[cut:])
        for token in pieces
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ids and token[cut:] in ids
    ]


def _sentencepiece(file: GgufFile, ids: dict[str, int]) -> Any:
    from tokenizers import Tokenizer, decoders, models, normalizers

    unknown = special_id(file, "unknown")
    fallback = {} if unknown is None else {"unk_token": list(ids)[unknown], "fuse_unk": True}
    tokenizer = Tokenizer(
        models.BPE(ids, _merges_by_score(file, ids), byte_fallback=True, **fallback)
    )
    encode: list[Any] = [normalizers.Replace(" ", _SPACE)]
    decode = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if setting(file, "ggml.add_space_prefix", bool, True):
        encode.insert(0, normalizers.Prepend(_SPACE))
        decode.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encode)
    tokenizer.decoder = decoders.Sequence(decode)
    return tokenizer


def _added_tokens(file: GgufFile, tokens: list[str]) -> dict[int, Any]:
    """Those that are found in the text before it is split. Decoding can skip the special ones."""
    from tokenizers import AddedToken

    types = for_tokens(file, "token_type", NORMAL, int)
    with_roles = {*end_ids(file), *(special_id(file, role) for role in _ROLES)}
    architecture = file.metadata.get("general.architecture")
    strips = tokenizer_model(file) == "llama" and architecture in STRIPPING_ARCHITECTURES
    added = {}
    for i, (token, kind) in enumerate(zip(tokens, types, strict=True)):
        special = kind in (UNKNOWN, CONTROL) or i in with_roles
        if special or kind == USER_DEFINED:
            rstrip = strips and token not in _UNSTRIPPED
            added[i] = AddedToken(token, special=special, normalized=False, rstrip=rstrip)
    return added


def _framing(file: GgufFile, tokens: list[str]) -> Any:
    """What adds BOS and EOS to an encoded text."""
    from tokenizers import processors

    usually = {
        "bos": tokenizer_model(file) == "llama" or _pre_tokenizer(file).add_bos,
        "eos": False,
    }
    added = {
        role: {"id": role, "ids": [i], "tokens": [tokens[i]]}
        for role, default in usually.items()
        if setting(file, f"ggml.add_{role}_token", bool, default)
        and (i := special_id(file, role)) is not None
    }
    first, second = (
        [piece for piece in ("bos", text, "eos") if piece == text or piece in added]
        for text in ("$A", "$B")
    )
    return processors.TemplateProcessing(first, first + second, list(added.values()))


def tokenizer_of(file: GgufFile) -> Any:
    """The tokenizer with its chat template, or None if the file has none."""
    kinds = {"gpt2": _byte_level, "llama": _sentencepiece}
    if (kind := tokenizer_model(file)) is None:
        return None
    if kind not in kinds:
        raise file.unsupported(
            f"its tokenizer is {quoted(kind)}; supported are gpt2 (BPE) and llama (SentencePiece)"
        )
    transformers, ids = import_transformers(), _ids_by_token(file)
    tokens = list(ids)
    try:
        backend, added = kinds[kind](file, ids), _added_tokens(file, tokens)
        backend.add_tokens(list(added.values()))
        backend.post_processor = _framing(file, tokens)
        roles = {name: special_id(file, role) for role, name in _ROLES.items()}
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend,
            chat_template=setting(file, "chat_template", str),
            clean_up_tokenization_spaces=False,
            **{name: added[i] for name, i in roles.items() if i is not None},
        )
    except (Error, MemoryError):
        raise
    except Exception as cause:
        raise file.error(f"its tokenizer is damaged: {quoted(str(cause))}") from cause
