"""Test-time augmentation for probability maps."""

from collections.abc import Sequence

import torch
from mmseg.models.segmentors import SegTTAModel
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_cod.models.segmentors.cod_segmentor import set_probability


@MODELS.register_module()
class CODTTAModel(SegTTAModel):
    """Average the views' probabilities.

    With one logit the stock model applies a second sigmoid, which marks every pixel as foreground,
    and keeps only the last view's probability map.
    """

    def merge_preds(self, data_samples_list: Sequence[Sequence[SegDataSample]]) -> list[SegDataSample]:
        merged = []
        for views in data_samples_list:
            if self.module.out_channels == 1:
                mean = torch.stack([view.seg_logits.data for view in views]).mean(0)
                merged.append(set_probability(views[0], mean, self.module.decode_head.threshold))
            else:
                mean = torch.stack([view.seg_logits.data.softmax(0) for view in views]).mean(0)
                merged += super().merge_preds([views])
                merged[-1].seg_logits.data = mean.log()
            merged[-1].set_metainfo({"merged_view_count": len(views)})  # CODMetric rejects unmarked TTA results
        return merged
