"""The `transformers` configuration of a GGUF file, made without importing `transformers`."""

from typing import Any

from ._gguf import GgufFile, quoted
from ._gguf_architectures import ARCHITECTURES, COMMON_FIELDS, Row
from ._gguf_fields import value_of
from ._gguf_keys import Keys
from ._gguf_rope import rope_parameters, rotated_share

# Pairs of fields of which the first is a multiple of the second.
_MULTIPLES = [
    ("num_attention_heads", "num_key_value_heads"),
    ("linear_num_value_heads", "linear_num_key_heads"),
    ("mamba_n_heads", "mamba_n_groups"),
    ("n_routed_experts", "n_group"),
]
# Pairs of keys of which the first is at most the second.
_BOUNDS = [
    ("expert_used_count", "expert_count"),
    ("expert_group_used_count", "expert_group_count"),
]


def keys_of(file: GgufFile) -> Keys:
    architecture = file.metadata.get("general.architecture")
    if not isinstance(architecture, str):
        raise file.error("it does not name its architecture")
    if architecture not in ARCHITECTURES:
        raise file.unsupported(
            f"its architecture is {quoted(architecture)}; supported are {', '.join(ARCHITECTURES)}"
        )
    return Keys(file, architecture)


def row_of(file: GgufFile) -> Row:
    keys = keys_of(file)
    rows = ARCHITECTURES[file.metadata["general.architecture"]]
    return next(row for row in rows if row.when is None or keys.get(row.when))


def _values(fields: dict[str, Any], keys: Keys) -> dict[str, Any]:
    return {name: value_of(field, keys) for name, field in fields.items()}


def _rope(row: Row, keys: Keys, head_size: int | None) -> dict[str, Any]:
    rope = rope_parameters(keys, _values(row.yarn_fields, keys)) | _values(row.rope_fields, keys)
    if row.partial_rope:
        rope["partial_rotary_factor"] = rotated_share(keys)
    elif head_size not in (None, keys.rotary_size):
        raise keys.unsupported("rope.dimension_count")
    if row.sliding_theta is None:
        return rope
    sliding = {"rope_type": "default", "rope_theta": row.sliding_theta(keys)}
    return {"full_attention": rope, "sliding_attention": sliding}


def _check_features(row: Row, keys: Keys) -> None:
    file = keys.file
    for key, (supported, default) in (row.fixed | {"attention.causal": (True, True)}).items():
        if (value := keys.get(key, default)) != supported:
            raise file.unsupported(f"its {key} is {quoted(value)}; only {supported} is supported")
    if any(".hadamard." in key for key in file.metadata):
        raise file.unsupported("its weights are stored after a Hadamard transform")


def _check_sizes(fields: dict[str, Any], keys: Keys) -> None:
    for whole, part in _MULTIPLES:
        if part in fields and fields[whole] % fields[part]:
            raise keys.file.error(
                f"its {whole} of {fields[whole]} is no multiple of its {part} of {fields[part]}"
            )
    for some, all_of_them in _BOUNDS:
        keys.count(some, 0, least=0, most=keys.count(all_of_them, 1, least=0))


def fields_of(file: GgufFile) -> dict[str, Any]:
    """The arguments of `transformers.AutoConfig.for_model`."""
    row, keys = row_of(file), keys_of(file)
    _check_features(row, keys)
    fields = _values(COMMON_FIELDS | row.fields, keys)
    _check_sizes(fields, keys)
    if row.rope:
        fields["rope_parameters"] = _rope(row, keys, fields.get("head_dim"))
    return {"model_type": row.model_type, **fields}


def check(file: GgufFile) -> None:
    """Refuses an unknown architecture, and metadata that is missing or makes no sense."""
    fields_of(file)
