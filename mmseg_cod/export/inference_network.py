"""Building the inference network: an optimized copy of a trained model, for a named target."""

import copy
from typing import Literal, TypeVar, get_args

import torch
from mmseg.models.segmentors import EncoderDecoder
from torch import Tensor, nn

from mmseg_cod.export.folding import fold_segmentor
from mmseg_cod.export.layer_optimization import optimize_layers
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.fgsattn import FGSAttn
from mmseg_cod.models.layers.maps import get_grid
from mmseg_cod.models.precision import resolve_precision
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor

Target = Literal["torch", "onnx"]
Model = TypeVar("Model", bound=nn.Module)
# Of CODDataPreProcessor, and of SegDataPreProcessor in the original MMSegmentation and in its fork.
_CHANNEL_SWAP_FLAGS = ("swaps_channels", "channel_conversion", "_channel_conversion")


class InferenceNetwork(nn.Module):
    """A binary segmentor as a function from pixels to logits."""

    def __init__(self, segmentor: EncoderDecoder) -> None:
        super().__init__()
        self.segmentor = segmentor
        self.expects_rgb = any(getattr(segmentor.data_preprocessor, name, False) for name in _CHANNEL_SWAP_FLAGS)

    def normalize(self, image: Tensor) -> Tensor:
        preprocessor, image = self.segmentor.data_preprocessor, image.float()
        # Pipelines load BGR, so a preprocessor without channel conversion trains the model on BGR.
        if not self.expects_rgb:
            image = image.flip(1)
        return (image - preprocessor.mean) / preprocessor.std if hasattr(preprocessor, "mean") else image

    def forward(self, image: Tensor) -> Tensor:
        """Map (B, 3, H, W) RGB in 0 to 255, uint8 or float32, to uncalibrated (B, 1, H, W) float32 logits."""
        logits = self.segmentor.encode_decode(self.normalize(image), [{"img_shape": get_grid(image)}])
        return logits if self.segmentor.out_channels == 1 else logits[:, 1:] - logits[:, :1]


def _copy_sharing_frozen_tensors(model: Model) -> Model:
    """A deep copy whose frozen parameters are new objects on the storage of those of ``model``."""
    frozen_parameters = (parameter for parameter in model.parameters() if not parameter.requires_grad)
    return copy.deepcopy(model, {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in frozen_parameters})


def _cast_weights(segmentor: CODSegmentor) -> None:
    """Store the weights in the dtype to which autocast would convert them. FGSAttn always runs in float32."""
    dtype = resolve_precision(segmentor.test_cfg.precision, next(segmentor.parameters()).device)
    float32_layers = {
        layer for module in segmentor.modules() if isinstance(module, FGSAttn) for layer in module.modules()
    }
    for module in segmentor.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d) and module not in float32_layers:
            module.to(dtype)


def build_inference_model(
    model: Model, target: Target = "torch", precision: str | None = None, merge_weights: bool = True
) -> Model:
    """Return a folded copy of ``model``, which cannot train or load checkpoints. ``model`` is unchanged.

    The copy shares the storage of the frozen parameters that it does not fold, so do not modify those in place.

    Args:
        model: A ``CODSegmentor`` with any number of classes, or a module that contains one, such as a TTA wrapper.
            Any other segmentor is copied as it is, and runs in float32.
        target: ``torch`` runs on the model's device. ``onnx`` is float32, on the CPU, with standard operators only;
            call it once at the export size before the export, so that its tables become constants of the graph.
        precision: ``auto``, ``float32`` or ``bfloat16``, for ``torch``. None keeps ``test_cfg.precision``.
        merge_weights: False, for ``onnx``, keeps the names and values of the ViT's parameters. The LoRA merge, the
            layer scales and the resizing of position embeddings are then operators on constants, which a runtime folds.
    """
    if target not in get_args(Target):
        raise CODError(f"Unknown target {target!r}. Choose from {', '.join(get_args(Target))}.")
    if target == "torch" and not merge_weights:
        raise CODError("merge_weights=False requires target='onnx'.")
    model = _copy_sharing_frozen_tensors(model)
    if target == "onnx":
        model, precision = model.to("cpu", torch.float32), "float32"
    for segmentor in [module for module in model.modules() if isinstance(module, CODSegmentor)]:
        segmentor.test_cfg.precision = precision or segmentor.test_cfg.precision
        fold_segmentor(segmentor, merge_weights)
        if target == "onnx":
            segmentor._compiled.clear()
            optimize_layers(segmentor, "onnx" if merge_weights else "onnx_unmerged")
        else:
            optimize_layers(segmentor, "compile" if "predict" in segmentor._compiled else "eager")
        _cast_weights(segmentor)
        segmentor.requires_grad_(False).to(memory_format=torch.channels_last)
    return model.eval()


def build_inference_network(
    model: EncoderDecoder, target: Target, precision: str | None = None, merge_weights: bool = True
) -> InferenceNetwork:
    """Return a folded copy of a binary ``model`` that maps pixels to logits. See ``build_inference_model``.

    A parameter's name is ``segmentor.`` followed by its key in the state dict of ``model``.
    """
    if model.num_classes > 2:
        raise CODError(f"The model predicts {model.num_classes} classes, not 2. Use MMSegmentation's inference_model.")
    return InferenceNetwork(build_inference_model(model, target, precision, merge_weights)).eval()
