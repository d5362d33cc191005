"""Telling a decoder that continues text from the other models that `transformers` has."""

from typing import Any

from transformers.models.auto import modeling_auto as auto

from .._core import UnsupportedError


def _refuse(name: str, kind: str) -> None:
    raise UnsupportedError(f"{name} is {kind}, not a decoder that continues text")


def check_config(config: Any, name: str) -> None:
    """`AutoModelForCausalLM` takes some of these, and makes a model that writes nonsense."""
    family = config.model_type
    saved_as = set(config.architectures or ())
    decoder = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(family)
    if family in auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES:
        _refuse(name, f"a speech model ({family})")
    is_half = family in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES and saved_as - {decoder}
    if config.is_encoder_decoder or is_half:
        _refuse(name, f"an encoder-decoder ({family})")
    if family in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", 0):
        _refuse(name, f"an encoder ({family})")


def check_checkpoint(config: Any, name: str) -> None:
    """Before its weights are fetched."""
    check_config(config, name)
    family = config.model_type
    if type(config) not in auto.MODEL_FOR_CAUSAL_LM_MAPPING:
        _refuse(name, f"a model of the type {family}")
    for heads in (
        auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
    ):
        if heads.get(family) in (config.architectures or ()):
            _refuse(name, f"a {heads[family]}")


def check_model(model: Any) -> None:
    name = type(model).__name__
    if hasattr(getattr(model, "config", None), "model_type"):
        check_config(model.config, name)
    if not hasattr(model, "can_generate") or not model.can_generate():
        raise UnsupportedError(
            f"{name} is not a decoder with a language-model head; "
            "load one with transformers.AutoModelForCausalLM"
        )
