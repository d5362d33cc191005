"""Making a `transformers` model from a GGUF file."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._core import Error
from . import _gguf_rope
from ._checkpoints import import_transformers
from ._gguf import Entry, GgufFile, quoted
from ._gguf_architectures import COMMON_LAYOUTS
from ._gguf_config import fields_of, keys_of, row_of
from ._gguf_layouts import MissingTensorError, Shape, standard
from ._gguf_vocabulary import end_ids, special_id

Load = Callable[[Entry, torch.dtype], torch.Tensor]

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_LAYER = re.compile(r"(?<=\.)(layers|h)\.(\d+)\.")


def _standard_names(architecture: str) -> Any:
    """The names that llama.cpp's converter gives, for the first layer."""
    try:
        import gguf
    except ImportError:
        raise Error("GGUF files need the gguf package: pip install gguf") from None
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    if architecture not in numbers:
        raise Error(f"{architecture} needs a newer gguf package: pip install --upgrade gguf")
    return gguf.get_tensor_name_map(numbers[architecture], 1)


def _fits(stored: Shape, shape: Shape) -> bool:
    """Files drop and add dimensions of size 1, and give some vectors a row for each group."""
    if len(shape) == 1:
        return math.prod(stored) == shape[0]
    return [size for size in stored if size > 1] == [size for size in shape if size > 1]


class _Source:
    """Gives each parameter its tensors, and counts how many of their elements were taken."""

    def __init__(self, file: GgufFile, config: Any, load: Load, dtype: torch.dtype) -> None:
        self.config, self.parameter = config, ""
        self._file, self._load, self._dtype = file, load, dtype
        self._row = row_of(file)
        self._names = _standard_names(file.metadata["general.architecture"])
        self._loaded: dict[str, torch.Tensor] = {}
        self._taken: Counter[str] = Counter()

    def standard_name(self) -> str:
        in_first_layer = _LAYER.sub(r"\1.0.", self.parameter)
        name = self._names.get_name(in_first_layer, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise self._file.unsupported(f"GGUF has no name for the parameter {self.parameter}")
        return str(name).removeprefix("blk.0.")

    def _entry(self, name: str) -> Entry:
        if layer := _LAYER.search(self.parameter):
            name = f"blk.{layer[2]}.{name}"
        if name not in self._file.tensors:
            raise MissingTensorError(name)
        return self._file.tensors[name]

    def _tensor(self, entry: Entry, shape: Shape, fits: bool) -> torch.Tensor:
        if not fits:
            raise self._file.error(
                f"the tensor {entry.name} has the shape {list(entry.shape)}, "
                f"but the metadata implies {list(shape)}"
            )
        self._taken[entry.name] += math.prod(shape)
        if entry.name not in self._loaded:
            self._loaded[entry.name] = self._load(entry, _FLOATS.get(entry.type, self._dtype))
        return self._loaded[entry.name]

    def take(self, name: str, shape: Shape) -> torch.Tensor:
        entry = self._entry(name)
        tensor = self._tensor(entry, shape, _fits(entry.shape, shape))
        return tensor if entry.shape == shape else tensor.reshape(shape)

    def take_rows(self, name: str, start: int, shape: Shape) -> torch.Tensor:
        entry = self._entry(name)
        start += entry.shape[0] if start < 0 else 0
        fits = entry.shape[1:] == shape[1:] and 0 <= start <= entry.shape[0] - shape[0]
        return self._tensor(entry, shape, fits).narrow(0, start, shape[0])

    def make(self, parameter: str, shape: Shape) -> torch.Tensor:
        self.parameter = parameter
        layouts = (*self._row.layouts.items(), *COMMON_LAYOUTS.items())
        layout = next((one for end, one in layouts if re.search(f"{end}$", parameter)), standard)
        try:
            return layout(self, shape)
        except MissingTensorError as missing:
            raise self._file.error(f"it lacks the tensor {missing}") from None

    def check_all_taken(self) -> None:
        keys = keys_of(self._file)
        mtp_layers = tuple(f"blk.{i}." for i in range(keys.layers, keys.blocks))
        for name, entry in self._file.tensors.items():
            if self._taken[name] == math.prod(entry.shape) or name.startswith(mtp_layers):
                continue
            if name in _gguf_rope.TENSORS and self._row.rope:
                continue
            if self._row.spare is None or not re.search(f"{self._row.spare}$", name):
                raise self._file.unsupported(
                    f"the tensor {quoted(name)} has no place in a {self._row.model_type} model"
                )


def dtype_of(file: GgufFile) -> torch.dtype:
    """bfloat16 if the matrices are. Small tensors are F32 in every file."""
    types = {entry.type for entry in file.tensors.values()}
    return torch.bfloat16 if types - {"F32"} == {"BF16"} else torch.float32


@contextmanager
def _quietly(transformers: Any) -> Iterator[None]:
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    try:
        with warnings.catch_warnings(action="ignore"):
            logging.disable_progress_bar()
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            with warnings.catch_warnings(action="ignore"):
                logging.enable_progress_bar()


def _empty_model(transformers: Any, file: GgufFile) -> Any:
    fields = fields_of(file)
    tokens = {"bos_token_id": special_id(file, "bos"), "eos_token_id": end_ids(file) or None}
    try:
        config = transformers.AutoConfig.for_model(**fields, **tokens, pad_token_id=None)
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config)
    except Exception as cause:
        reason = " ".join(str(cause).split())[:200] or type(cause).__name__
        raise file.error(f"its metadata makes no {fields['model_type']} model: {reason}") from cause


def build(file: GgufFile, load: Load) -> Any:
    """The model of `file`. Its parameters are made of what `load` gives, without looking at it."""
    transformers, dtype = import_transformers(), dtype_of(file)
    with _quietly(transformers):
        empty = _empty_model(transformers, file)
        shapes = {name: tuple(tensor.shape) for name, tensor in empty.state_dict().items()}
        if empty.config.tie_word_embeddings:
            del shapes["lm_head.weight"]
        source = _Source(file, empty.config, load, dtype)
        state = {name: source.make(name, shape) for name, shape in shapes.items()}
        source.check_all_taken()
        model, report = type(empty).from_pretrained(
            None, config=empty.config, state_dict=state, dtype=dtype, output_loading_info=True
        )
    if lost := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise file.unsupported(f"this version of transformers does not take {lost[0]} as it is")
    return model
