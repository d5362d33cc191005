"""Makes .pte files and quantized models with ExecuTorch and torchao, for tests and timings."""

import logging
import runpy
import warnings
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch


def write_pte(
    programs: Any, path: Path, vulkan: bool | dict[str, Any] = False, **config: Any
) -> Path:
    """`programs` is an exported program or a dict of them, and `vulkan` may be its options."""
    import executorch.kernels.quantized  # noqa: F401
    from executorch import exir
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    # The delegate cannot write an infinity, which attention compares with, nor plan memory for a
    # part of a model that only works out sizes.
    blocked = [exir.dialects._ops.ops.edge.aten.eq.Scalar]
    options = {"skip_memory_planning": True} | (vulkan if isinstance(vulkan, dict) else {})
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            edge = exir.to_edge_transform_and_lower(
                programs,
                partitioner=[] if vulkan is False else [VulkanPartitioner(options, blocked)],
                constant_methods=config.pop("constant_methods", None),
                compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
            )
            program = edge.to_executorch(exir.ExecutorchBackendConfig(**config))
    finally:
        logging.disable(logging.NOTSET)
    path.write_bytes(program.buffer)
    program.write_tensor_data_to_file(path.parent)
    return path


def quantize_pt2e(model: Any, samples: Iterable[tuple[Any, ...]], quantizer: Any = None) -> Any:
    """By default, weights are int8 with a scale for each channel, and activations are int8."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if quantizer is None:
        config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    samples = list(samples)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        observed = prepare_pt2e(torch.export.export(model, samples[0]).module(), quantizer)
        for sample in samples:
            observed(*sample)
        return convert_pt2e(observed)


def quantize_to_4_bits(model: Any, group: int = 32, activations: bool = False) -> Any:
    """Linear layers and embeddings, in place. `activations` has those of linear layers in int8."""
    from torchao import quantization as ao

    weights = ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=ao.PerGroup(group))
    both = ao.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=ao.PerGroup(group)
    )
    ao.quantize_(model, weights, lambda module, _: isinstance(module, torch.nn.Embedding))
    ao.quantize_(model, both if activations else weights)
    return model


def export_decoder(model: Any, args: tuple[Any, ...], dynamic_shapes: Any = None) -> Any:
    """As ExecuTorch's own script does, without which its delegate does not find the caches."""
    # Importing that package would need its tokenizers.
    passes = runpy.run_path(
        str(files("executorch.exir") / "../extension/llm/export/export_passes.py")
    )
    module = torch.export.export(model, args, dynamic_shapes=dynamic_shapes, strict=True).module()
    module = passes["RemoveRedundantTransposes"]()(module).graph_module
    return torch.export.export(module, args, dynamic_shapes=dynamic_shapes, strict=True)


class Llama(torch.nn.Module):
    """ExecuTorch's own Llama, with random weights. It takes tokens and their first position."""

    def __init__(self, custom_operators: bool = False, **sizes: Any) -> None:
        from executorch.examples.models.llama.llama_transformer import construct_transformer
        from executorch.examples.models.llama.model_args import ModelArgs
        from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

        super().__init__()
        arguments = ModelArgs(use_kv_cache=True, **sizes)
        self.model = construct_transformer(arguments).eval().requires_grad_(False)
        for weight in self.model.parameters():
            weight.add_(torch.randn_like(weight) * weight.shape[-1] ** -0.5)
        if custom_operators:
            sdpa.replace_sdpa_with_custom_op(self.model)
            custom_kv_cache.replace_kv_cache_with_custom_kv_cache(self.model)

    def forward(self, tokens: Any, position: Any) -> Any:
        return self.model(tokens, {"input_pos": position})
