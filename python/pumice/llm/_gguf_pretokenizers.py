"""How byte-level BPE tokenizers split text. GGUF files have only a name, `tokenizer.ggml.pre`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PreTokenizer:
    # Each regular expression splits the pieces that the one before it left.
    splits: tuple[str, ...]
    nfc: bool = False
    # A piece that is a token stays whole, even if the merges would not lead to it.
    ignore_merges: bool = False
    # For files that do not say.
    add_bos: bool = False


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(digits: str, letters: str = r"\p{L}") -> tuple[str]:
    symbols = rf" ?[^\s{letters}\p{{N}}]+[\r\n]*"
    return (f"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}|{symbols}|{_SPACES}",)


def _cased_words(digits: str, ending: str = "") -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_CL100K = PreTokenizer(_words(_THREE_DIGITS))
_DEEPSEEK_V3 = (
    _THREE_DIGITS,
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)
_DEEPSEEK_CODER = (
    r"[\r\n]",
    r"\s?\p{L}+",
    r"\s?\p{P}+",
    "[\u0800-\u9fa5\uac00-\ud7ff]+",
    _DIGIT,
)

_BY_NAMES = {
    "llama-bpe llama3 llama-v3 falcon3 lfm2": replace(_CL100K, ignore_merges=True, add_bos=True),
    "smaug-bpe glm4": replace(_CL100K, ignore_merges=True),
    "dbrx": _CL100K,
    "qwen2 deepseek-r1-qwen": PreTokenizer(_words(_DIGIT), nfc=True),
    "qwen35": PreTokenizer(_words(_DIGIT, r"\p{L}\p{M}"), nfc=True),
    "gpt-4o llama4": PreTokenizer(
        _cased_words(_THREE_DIGITS, f"{_CONTRACTION}?"), ignore_merges=True
    ),
    "tekken pixtral": PreTokenizer(_cased_words(_DIGIT), ignore_merges=True, add_bos=True),
    "deepseek-v3": PreTokenizer(_DEEPSEEK_V3),
    "deepseek-coder": PreTokenizer(_DEEPSEEK_CODER),
    "gpt-2 phi-2 granite-docling": PreTokenizer((_GPT2,)),
    "mpt olmo": PreTokenizer((_GPT2,), nfc=True),
    "smollm starcoder refact": PreTokenizer((_DIGIT, _GPT2)),
    "command-r": PreTokenizer((_DIGIT, _GPT2), nfc=True),
}
PRE_TOKENIZERS = {name: row for names, row in _BY_NAMES.items() for name in names.split()}

# Architectures whose SentencePiece tokenizers drop the white space after a chat marker.
STRIPPING_ARCHITECTURES = ("phi3",)
