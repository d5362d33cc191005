import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_HostInput: TypeAlias = tuple[NDArray[Any], str]

__version__: str

class Error(RuntimeError): ...
class UnsupportedError(Error): ...

class DeviceInfo:
    index: int
    name: str
    kind: str
    memory_bytes: int
    driver: str
    kernel_path: str
    features: list[str]

class TensorInfo:
    name: str
    dtype: str
    mutated: bool

class Stats:
    dispatches: int
    barriers: int
    arena_bytes: int
    peak_live_bytes: int
    weight_bytes: int
    shaders_compiled: int

class Tensor:
    shape: tuple[int, ...]
    dtype: str
    device: DeviceInfo
    def numpy(self) -> NDArray[Any]: ...

class DType:
    def __init__(self, name: str, /) -> None: ...

class Program:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    device: DeviceInfo
    calling_convention: str
    @staticmethod
    def load(path: str | os.PathLike[str], settings: dict[str, str], /) -> Program: ...
    def run(self, inputs: Sequence[Tensor], /) -> list[Tensor]: ...
    def run_on_host(self, inputs: Sequence[_HostInput], /) -> list[NDArray[Any]]: ...
    def upload(self, array: _HostInput, /) -> Tensor: ...
    def stats(self) -> Stats: ...
    def describe(self) -> str: ...

class DispatchTime:
    kernel: str
    source: str
    microseconds: float
    flops: float
    bytes: float

class TokenStream:
    def next(self) -> int | None: ...

class LanguageModel:
    max_length: int
    vocabulary_size: int
    stop_ids: list[int]
    cache_bytes: int
    device: DeviceInfo
    @staticmethod
    def load(folder: str | os.PathLike[str], settings: dict[str, str], /) -> LanguageModel: ...
    def save(self, folder: str | os.PathLike[str], /) -> None: ...
    def generate(
        self,
        prompt: list[int],
        max_new_tokens: int,
        temperature: float,
        top_k: int,
        top_p: float,
        seed: int | None,
        stop_ids: list[int] | None,
        /,
    ) -> TokenStream: ...
    def logits(self, prompt: list[int], /) -> NDArray[Any]: ...
    def reset(self) -> None: ...
    def stats(self) -> Stats: ...
    def describe(self) -> str: ...
    def profile(self, position: int, tokens: int, /) -> list[DispatchTime]: ...
    def tokens_computed(self) -> int: ...

def check_options(settings: dict[str, str], /) -> None: ...
def devices() -> list[DeviceInfo]: ...
def synchronize() -> None: ...
def upload(array: _HostInput, device: str, /) -> Tensor: ...
def to_layout(tensor: Tensor, layout: tuple[int, int], /) -> Tensor: ...
def call(name: str, args: list[Any], kwargs: dict[str, Any], /) -> list[Tensor]: ...
def supports(name: str, arguments: Sequence[str], /) -> bool: ...
def operators() -> dict[str, list[str]]: ...
