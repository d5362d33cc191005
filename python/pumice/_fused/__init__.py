"""Operators of Pumice's own for training, which save little for their backward pass.

Each has a plain form in PyTorch's operators. That serves the CPU, and second derivatives. The
functions here take the arguments of ATen's operator, and give NotImplemented if those do not suit.
"""

from ._attention import attention
from ._cross_entropy import cross_entropy
from ._operators import FLOATS, PLAIN, is_transformed
from ._recurrent import recurrent

__all__ = ["FLOATS", "PLAIN", "attention", "cross_entropy", "is_transformed", "recurrent"]
