"""Cross-entropy, whose gradient is one pass over the scores."""

from typing import Any

import torch

from .._untraced import untraced
from ._operators import FLOATS, define, gradients, takes_plain_steps

aten = torch.ops.aten

_NONE, _MEAN = 0, 1  # reductions


def _weights(scores: Any, target: Any, weight: Any, ignored: int) -> Any:
    counts = target != ignored
    return counts.float() if weight is None else weight[target * counts].float() * counts


def _plain(scores: Any, target: Any, weight: Any, *how: Any) -> Any:
    reduction, ignored, smoothing = how[:3]
    top = scores.detach().float().amax(1)
    shifted = scores.float() - top.unsqueeze(1)
    log_total = shifted.exp().sum(1).log()
    counts = target != ignored
    chosen = shifted.gather(1, (target * counts).unsqueeze(1)).squeeze(1)
    if smoothing:
        chosen = chosen * (1 - smoothing) + shifted.mean(1) * smoothing
    weights = _weights(scores, target, weight, ignored)
    loss = ((log_total - chosen) * weights).masked_fill(~counts, 0)
    if reduction != _NONE:
        loss = loss.sum() / (weights.sum() if reduction == _MEAN else 1)
    return loss, weights.sum(), top, log_total


def _empty(scores: Any, target: Any, _weight: Any, reduction: int, *_: Any) -> Any:
    shapes = target.shape if reduction == _NONE else (), (), target.shape, target.shape
    return tuple(scores.new_empty(shape, dtype=torch.float32) for shape in shapes)


def _plain_backward(upstream: Any, scores: Any, *args: Any) -> Any:
    return gradients(lambda x: _plain(x, *args)[0], [scores], upstream)[0]


_ARGUMENTS = (
    "Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index, "
    "float label_smoothing"
)
_forward = define(
    f"cross_entropy({_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)", _plain, _empty
)
_backward = define(
    f"cross_entropy_backward(Tensor grad_output, {_ARGUMENTS}, Tensor total_weight, Tensor top, "
    "Tensor log_total) -> Tensor",
    _plain_backward,
    lambda _, scores, *rest: scores.new_empty(scores.shape),
)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    @untraced
    def forward(ctx: Any, *args: Any) -> Any:
        loss, *statistics = _forward(*args)
        ctx.save_for_backward(*args[:3], *statistics)
        ctx.how = args[3:]
        return loss

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Any) -> Any:
        saved = ctx.saved_tensors
        backward = _plain_backward if takes_plain_steps() else _backward
        return backward(upstream, *saved[:3], *ctx.how, *saved[3:]), *[None] * 5


def cross_entropy(
    scores: Any,
    target: Any,
    weight: Any = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    suits = (
        scores.dtype in FLOATS
        and 2 <= scores.dim() <= 4
        and (target.dtype, target.device) == (torch.int64, scores.device)
        and target.shape == (scores.shape[0], *scores.shape[2:])
        and scores.numel() != 0
        and 0 <= label_smoothing <= 1
    )
    if suits and weight is not None:
        like_scores = (weight.dtype, weight.device) == (scores.dtype, scores.device)
        suits = (
            like_scores
            and weight.shape == scores.shape[1:2]
            and not (weight.requires_grad or label_smoothing)
        )
    if not suits:
        return NotImplemented
    # The backward pass needs the scores, and PyTorch lets a caller write to them before it.
    if scores.requires_grad and torch.is_grad_enabled():
        scores = scores.clone()
    loss = _CrossEntropy.apply(
        scores, target, weight, reduction, int(ignore_index), label_smoothing
    )
    return loss if torch.is_autocast_enabled(scores.device.type) else loss.to(scores.dtype)
