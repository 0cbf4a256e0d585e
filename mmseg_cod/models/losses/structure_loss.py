"""Weighted BCE + weighted IoU (Wei et al., "F3Net", AAAI 2020), the loss of both papers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_cod.io.errors import CODError

_WINDOW_SIZE = 31


def _compute_box_mean(y: Tensor) -> Tensor:
    """The mean of (B, H, W) maps over a 31x31 window, zero padding included, from running sums."""
    half = _WINDOW_SIZE // 2
    for _ in range(2):
        sums = F.pad(y, (half + 1, half)).cumsum(2)
        y = (sums[:, :, _WINDOW_SIZE:] - sums[:, :, :-_WINDOW_SIZE]).transpose(1, 2)
    return y / _WINDOW_SIZE**2


class Target(NamedTuple):
    """The loss's inputs for a batch of masks, computed once for all supervised maps. Each is (B, H, W)."""

    y: Tensor
    valid: Tensor
    w: Tensor

    @classmethod
    def from_masks(cls, masks: Tensor, ignore_index: int = 255) -> "Target":
        """``masks`` hold values in [0, 1], and ``ignore_index`` where a pixel is padding."""
        valid = masks != ignore_index
        y = (masks * valid).float()
        return cls(y, valid, (1 + 5 * (_compute_box_mean(y) - y).abs()) * valid)


@MODELS.register_module()
class WeightedBCEIoULoss(nn.Module):
    """For a head with one logit. Pixels near an edge of the mask weigh up to six times as much.

    Args:
        weighted_bce: False gives plain BCE + weighted IoU, which is what the code of F3Net and SINet-V2
            optimizes, since a misspelt argument averages the BCE before the weighting.
        loss_weight: Factor on the result.
        loss_name: Its name in the log. MMEngine optimizes only names that contain ``loss``.
    """

    def __init__(self, weighted_bce: bool = True, loss_weight: float = 1.0, loss_name: str = "loss_bce_iou") -> None:
        super().__init__()
        if "loss" not in loss_name:
            raise CODError(f"MMEngine does not optimize loss_name={loss_name!r}. Include 'loss' in the name.")
        self.weighted_bce, self.loss_weight, self.loss_name = weighted_bce, loss_weight, loss_name

    def compute_loss(self, logits: Tensor, target: Target) -> Tensor:
        """The batch mean for (B, 1, H, W) logits of the target's size."""
        if logits.shape[1] != 1:
            raise CODError("WeightedBCEIoULoss needs one logit per pixel. Set out_channels=1 in its head.")
        z = logits[:, 0].float()
        y, valid, w = target
        bce_weights = w if self.weighted_bce else valid
        magnitude = z.abs()
        # Binary cross-entropy with logits. torch's kernel spends four times as long in a scalar log1p on a CPU.
        bce = 0.5 * magnitude + z * (0.5 - y) - magnitude.sigmoid().log()
        bce = (bce_weights * bce).sum((1, 2)) / bce_weights.sum((1, 2)).clamp(min=1)
        wp = w * torch.sigmoid(z)
        intersection = (wp * y).sum((1, 2))
        union = wp.sum((1, 2)) + (w * y).sum((1, 2)) - intersection
        return self.loss_weight * (bce + 1 - (intersection + 1) / (union + 1)).mean()

    def forward(self, logits: Tensor, masks: Tensor, weight: Tensor | None = None, ignore_index: int = 255) -> Tensor:
        """The signature that stock heads call, with (B, H, W) masks and a pixel sampler's weights."""
        target = Target.from_masks(masks, ignore_index)
        if weight is not None:
            target = Target(target.y, target.valid * weight, target.w * weight)
        return self.compute_loss(logits, target)
