"""A visualization of each FGSAttn's attention map and ring gains, like Figure 1 of FGSA-Net's paper."""

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mmseg_cod.io.errors import CODError
from mmseg_cod.models.layers.fgsattn import FGSAttn, RingFilter
from mmseg_cod.predict.predictor import ModelInput, ModelOutput, Predictor
from mmseg_cod.predict.torch_engine import TorchEngine


def find_attention_layers(predictor: Predictor) -> dict[str, FGSAttn]:
    """The model's FGSAttn layers by their names in the paper."""
    assert isinstance(predictor.engine, TorchEngine)
    layers = {}
    for name, layer in predictor.engine.network.named_modules():
        if isinstance(layer, FGSAttn):
            index = int(next(part for part in name.split(".") if part.isdigit()))
            layers[f"FBNM, stride {8 << index}" if ".fbnm." in name else f"FBFE {index + 1}"] = layer
    if not layers:
        raise CODError("This model has no FGSAttn, so there is no attention to draw. Use an FGSA-Net.")
    return layers


@torch.no_grad()
def draw_attention_figure(predictor: Predictor, model_input: ModelInput) -> tuple[ModelOutput, np.ndarray]:
    """Return the logits of ``model_input``, and a uint8 RGB figure of each layer's attention map M and ring gains."""
    layers, layer_inputs = find_attention_layers(predictor), {}
    hooks = [
        layer.register_forward_pre_hook(
            lambda layer, args: layer_inputs.update({layer: layer_inputs.get(layer, args[0])})
        )
        for layer in layers.values()
    ]
    try:
        (logits,) = predictor.compute_logits([model_input])
    finally:
        for hook in hooks:
            hook.remove()

    probability = predictor.postprocess(model_input, logits).probability
    height, width = model_input.unpadded_size
    figure = Figure(figsize=(2.6 * (len(layers) + 1), 5.2), dpi=100, layout="constrained")
    top_row, bottom_row = figure.subplots(2, len(layers) + 1)
    step = max(max(probability.shape) // 1024, 1)
    extent_args = {"extent": (0, probability.shape[1], probability.shape[0], 0)}
    top_row[0].imshow(model_input.pixels[:height, :width].astype(np.uint8), **extent_args)
    bottom_row[0].imshow(probability[::step, ::step], cmap="gray", vmin=0, vmax=1, **extent_args)
    top_row[0].set_title("Image")
    bottom_row[0].set_title("Prediction")
    for (title, layer), map_axes, gain_axes in zip(layers.items(), top_row[1:], bottom_row[1:], strict=True):
        features = layer_inputs[layer]
        map_axes.imshow(layer.compute_attention(features)[0, 0].cpu(), cmap="inferno", vmin=0, vmax=1, **extent_args)
        map_axes.set_title(title if layer.gamma is None else f"{title}\nmean |gate| {layer.gamma.abs().mean():.3f}")
        if isinstance(layer.core, RingFilter):
            gains = layer.core.compute_gains(torch.fft.fft2(layer.pool_channels(features)[:, 0]).abs())[0, 1:].cpu()
            gain_axes.bar(np.arange(1, len(gains) + 1), gains)
            gain_axes.set(xlabel="ring, low to high frequency", ylabel="gain")
        else:
            gain_axes.set_axis_off()
    for axes in (*top_row, bottom_row[0]):
        axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return logits, np.asarray(canvas.buffer_rgba())[..., :3]
