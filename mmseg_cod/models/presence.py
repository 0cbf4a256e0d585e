"""An image-level score of whether a scene contains an object. Not from the papers."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mmseg_cod.models.layers.maps import get_grid, resize_bilinear

_POOLING_TEMPERATURE = 2.0


def summarize_scene(logits: Tensor, feature_map: Tensor, scene_features: Tensor) -> Tensor:
    """Return the (B, 2 C + 1) float32 input of ``PresenceHead``.

    It holds the (B, C) ``scene_features``, the (B, C, h, w) ``feature_map`` averaged over the most object-like region
    of the (B, 1, H, W) ``logits``, and the maximum logit.
    """
    weights = (resize_bilinear(logits, get_grid(feature_map)) / _POOLING_TEMPERATURE).flatten(2).softmax(2)
    candidate_features = (feature_map.flatten(2).float() * weights).sum(2)
    return torch.cat([scene_features.float(), candidate_features, logits.amax((2, 3))], dim=1)


class PresenceHead(nn.Module):
    """A linear classifier whose score caps every logit, so a scene with a low score gets an empty mask.

    ``calibrate_model`` fits it. No config names it: a model has one if its checkpoint does.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.float().clone())
        self.register_buffer("bias", bias.float().clone())

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor], prefix: str, device: torch.device) -> "PresenceHead | None":
        """The head in a segmentor's ``state``, if it has one."""
        weight, bias = (state.get(f"{prefix}presence_head.{name}") for name in ("weight", "bias"))
        return None if weight is None or bias is None else cls(weight, bias).to(device)

    def forward(self, logits: Tensor, summary: Tensor) -> Tensor:
        score = (summary * self.weight).sum(1) + self.bias  # not a matrix product, which autocast would round
        return torch.minimum(logits, score[:, None, None, None])
