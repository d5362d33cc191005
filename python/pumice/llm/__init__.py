"""Language models from `transformers`, with the whole generation loop on the GPU.

Loading a saved folder needs neither PyTorch nor `transformers`.
"""

from ._model import LanguageModel
from ._stream import Logprobs, TokenStream

__all__ = ["LanguageModel", "Logprobs", "TokenStream"]
