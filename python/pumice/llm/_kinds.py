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


def auto_class(config: Any) -> Any:
    """A vision-language model that has no class for text alone is loaded whole, and given text."""
    if type(config) in auto.MODEL_FOR_CAUSAL_LM_MAPPING:
        return auto.AutoModelForCausalLM
    if type(config) in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return auto.AutoModelForImageTextToText
    return None


def text_side(model: Any) -> list[Any]:
    """The modules that text goes through."""
    if model.config.get_text_config() is model.config:
        return list(model.modules())
    parts = (model.get_decoder(), model.get_output_embeddings())
    return [module for part in parts if part is not None for module in part.modules()]


def quantization_method(config: Any) -> str | None:
    for part in (config, config.get_text_config()):
        if settings := getattr(part, "quantization_config", None):
            is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
            unnamed = "bitsandbytes" if is_bitsandbytes else "an unnamed method"
            return str(settings.get("quant_method") or unnamed)
    return None


def check_checkpoint(config: Any, name: str) -> None:
    """Before its weights are fetched."""
    check_config(config, name)
    family = config.model_type
    if auto_class(config) is None:
        _refuse(name, f"a model of the type {family}")
    for heads in (
        auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
    ):
        if heads.get(family) in (config.architectures or ()):
            _refuse(name, f"a {heads[family]}")
    if (method := quantization_method(config)) not in (None, "mxfp4"):
        raise UnsupportedError(
            f"{name} is quantized with {method}, which Pumice does not read; "
            "use the original checkpoint or a GGUF file"
        )


def check_model(model: Any) -> None:
    name = type(model).__name__
    if hasattr(getattr(model, "config", None), "model_type"):
        check_config(model.config, name)
    if not hasattr(model, "can_generate") or not model.can_generate():
        raise UnsupportedError(
            f"{name} is not a decoder with a language-model head; "
            "load one with transformers.AutoModelForCausalLM"
        )
