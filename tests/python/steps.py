"""Running an exported step in PyTorch, with the reference operators."""

from pathlib import Path

import torch
from decoders import FAMILIES
from safetensors.torch import save_file

from pumice.llm._reference import Reference

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def from_mxfp4(blocks, scales):
    codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).long()
    return (FP4_VALUES[codes] * 2.0 ** (scales[..., None] - 127.0)).flatten(-2)


def materialized(source):
    data = b"".join(Path(path).read_bytes()[at : at + size] for path, at, size in source.pieces)
    raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    if source.format is None:
        return raw.view(source.dtype).view(source.shape)
    blocks, scales = raw.split(len(raw) // 17 * 16)
    return from_mxfp4(blocks.view(-1, 16), scales).view(source.shape).to(source.dtype)


def calls(exported, name):
    return [node for node in exported.graph.nodes if str(node.target) == f"pumice.{name}.default"]


def windows_of(exported):
    return sorted({node.args[3] for node in calls(exported, "cached")})


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        if getattr(target, "namespace", None) == "pumice":
            target = getattr(self.operators, target._opname)
        return target(*args, **kwargs)


def stepped_logits(exported, sources, ids, sizes):
    """After all of `ids`, in steps of these sizes."""
    assert sum(sizes) == len(ids)
    tensors = exported.state_dict | exported.constants
    tensors |= {label: materialized(source) for label, source in sources.items()}
    weights = [tensors[spec.target] for spec in exported.graph_signature.input_specs if spec.target]
    interpreter = _Interpreter(exported.graph_module)
    interpreter.operators = Reference(len(ids))
    start = 0
    for size in sizes:
        rows = start + size + start % 3
        lengths = [min(rows, w - 1 + size) if w else rows for w in windows_of(exported)]
        spans = [torch.empty(max(length, 2), dtype=torch.uint8) for length in lengths]
        tokens = torch.tensor([ids[start : start + size]])
        position = torch.tensor(start, dtype=torch.int32)
        interpreter.operators.begin_step()
        with torch.no_grad():
            (logits,) = interpreter.run(*weights, tokens, position, *spans)
        start += size
    return logits


def saved_in_mxfp4(folder):
    """A gpt-oss with the weights of the checkpoint that this writes."""
    model = FAMILIES["gpt_oss"]()
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.config.save_pretrained(folder)
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        count, depth, rows = tensors[name].shape
        blocks = torch.randint(256, (count, rows, depth // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors.pop(name).copy_(from_mxfp4(blocks, scales).mT)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    save_file(tensors, folder / "model.safetensors")
    return model
