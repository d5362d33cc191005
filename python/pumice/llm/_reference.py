"""The operators of a step in plain PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


class Reference:
    """Computes one sequence of `total` tokens. A call's state goes by its place in the step."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.states: list[Any] = []
        self._calls = 0

    def begin_step(self) -> None:
        self._calls = 0

    def _advance(self, initial: Any, update: Callable[[Any], Any]) -> Any:
        if self._calls == len(self.states):
            self.states.append(initial)
        state = self.states[self._calls] = update(self.states[self._calls])
        self._calls += 1
        return state

    def cached(self, rows: Any, position: Any, length: int, window: int, head: int) -> Any:
        start = int(position)
        known = self._advance(rows[:0], lambda before: torch.cat([before[:start], rows]))
        seen = known[max(start - window + 1, 0) if window else 0 :]
        # The rest is unspecified, and ones show better than zeros where it is not masked.
        return functional.pad(seen, (0, 0, 0, length - len(seen)), value=1.0)

    def preceded(self, rows: Any, count: int) -> Any:
        zeros = rows.new_zeros(count, rows.shape[1])
        return self._advance(zeros, lambda before: torch.cat([before[len(before) - count :], rows]))

    def linear_recurrence(self, query: Any, key: Any, value: Any, decay: Any, rate: Any) -> Any:
        outputs = []

        def through_tokens(state: Any) -> Any:
            for i, factor in enumerate(decay.expand(*value.shape, key.shape[-1])):
                state.mul_(factor)
                update = value[i, :, :, None]
                if rate is not None:
                    update = (update - state @ key[i, :, :, None]) * rate[i, :, None, None]
                state.addcmul_(update, key[i, :, None])
                outputs.append((state @ query[i, :, :, None])[..., 0])
            return state

        self._advance(value.new_zeros(*value.shape[1:], key.shape[-1]), through_tokens)
        return torch.stack(outputs)

    def expert_linear(self, input: Any, weight: Any, experts: Any) -> Any:
        rows = input.expand(*experts.shape, -1).flatten(0, 1)
        chosen = experts.flatten().tolist()
        results = [functional.linear(x, weight[i]) for x, i in zip(rows, chosen, strict=True)]
        return torch.stack(results).unflatten(0, experts.shape)

    def sink_attention(
        self, query: Any, key: Any, value: Any, attn_mask: Any, sinks: Any, scale: float
    ) -> Any:
        group = query.shape[1] // key.shape[1]
        key, value = (x.float().repeat_interleave(group, 1) for x in (key, value))
        scores = query.float() @ key.mT * scale
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -torch.inf) if is_boolean else scores + attn_mask
        extra = sinks.float()[:, None, None].expand(*scores.shape[:-1], 1)
        return (torch.cat([scores, extra], -1).softmax(-1)[..., :-1] @ value).to(query.dtype)

    def beyond(self, position: Any, length: int) -> Any:
        return torch.tensor(self.total > length, device=position.device)
