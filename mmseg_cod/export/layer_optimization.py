"""Replacing a model's stock layers by the fastest equivalents for an execution backend."""

from functools import partial
from typing import Any, Literal

from timm.models.vision_transformer import Block
from torch import nn

from mmseg_cod.export.caching import CachedTable, ExportedTable, UnmergedExportedTable
from mmseg_cod.export.cpu_attention import BFloat16CPUAttention
from mmseg_cod.export.linear import OptimizedLinear, OptimizedLoRALinear, build_linear
from mmseg_cod.export.lookup_sampling import EmbeddingBagSampler, GatherSampler
from mmseg_cod.export.matmul_operators import MatmulBicubicResize, MatmulSpectralFilter
from mmseg_cod.export.stochastic_depth import SampleSkippingBlock
from mmseg_cod.export.transposed_conv import MatmulConvTranspose2d
from mmseg_cod.export.winograd import WinogradConv2d
from mmseg_cod.models.layers.constant_table import ConstantTable
from mmseg_cod.models.layers.deformable_attention import BilinearSampler
from mmseg_cod.models.layers.fgsattn import SpectralFilter
from mmseg_cod.models.layers.maps import BicubicResize
from mmseg_cod.models.layers.replacement import replace_layers
from mmseg_cod.models.layers.self_attention import DotProductAttention
from mmseg_cod.models.layers.tuning import LoRALinear

Backend = Literal["eager", "compile", "onnx", "onnx_unmerged"]

# A backend without an entry uses the stock type. ConstantTable is last, because other replacements contain one.
_REPLACEMENTS: dict[type[nn.Module], dict[Backend, type[nn.Module]]] = {
    nn.Linear: {"eager": OptimizedLinear},
    nn.Conv2d: {"eager": WinogradConv2d},
    nn.ConvTranspose2d: {"eager": MatmulConvTranspose2d},
    Block: {"eager": SampleSkippingBlock},
    LoRALinear: {"eager": OptimizedLoRALinear},
    DotProductAttention: {"eager": BFloat16CPUAttention},
    BilinearSampler: {"eager": EmbeddingBagSampler, "compile": GatherSampler},
    SpectralFilter: dict.fromkeys(("compile", "onnx", "onnx_unmerged"), MatmulSpectralFilter),
    BicubicResize: dict.fromkeys(("compile", "onnx", "onnx_unmerged"), MatmulBicubicResize),
    ConstantTable: {"eager": CachedTable, "onnx": ExportedTable, "onnx_unmerged": UnmergedExportedTable},
}


def _convert_layer(source_types: set[type[nn.Module]], target_type: Any, layer: nn.Module) -> nn.Module:
    if type(layer) not in source_types:  # such as another library's subclass of nn.Linear
        return layer
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | Block):  # their replacements add no attributes
        layer.__class__ = target_type
        return layer
    if isinstance(layer, nn.Linear):
        replacement = build_linear(target_type, layer.weight, layer.bias)
    elif isinstance(layer, LoRALinear):
        replacement = target_type(layer, dict(layer.named_children()))
    elif isinstance(layer, BicubicResize):
        replacement = target_type(layer.antialias)
    else:
        replacement = target_type()
    return replacement.train(layer.training)


def optimize_layers(model: nn.Module, backend: Backend = "eager") -> None:
    """Replace layers of ``model`` in place. A later call with another ``backend`` replaces them again.

    The model can still train. Its parameter objects, its state dict and the random generators are unchanged, so this
    can follow the construction of the optimizer and the loading of a checkpoint.

    Args:
        model: Any module.
        backend: ``eager`` for any device, ``compile`` before ``torch.compile``, or ``onnx`` before an export.
            ``onnx_unmerged`` also keeps the resizing of position embeddings in the graph.
    """
    for stock_type, replacements in _REPLACEMENTS.items():
        target_type = replacements.get(backend, stock_type)
        source_types = {stock_type, *replacements.values()} - {target_type}
        replace_layers(model, stock_type, partial(_convert_layer, source_types, target_type))
