"""The segmentor, which connects backbone, neck and heads, and predicts probability maps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.dist import get_world_size
from mmengine.structures import PixelData
from mmseg.models.losses import CrossEntropyLoss, DiceLoss
from mmseg.models.segmentors import EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import add_prefix
from torch import Tensor, nn

from mmseg_cod.checkpoints.stored_state import check_stored_state
from mmseg_cod.checkpoints.transfer import apply_pretrained_cfg
from mmseg_cod.io.errors import CODError
from mmseg_cod.models.backbones.initialization import split_init_cfg
from mmseg_cod.models.backbones.ladder import LadderViT
from mmseg_cod.models.backbones.stepwise import STRIDE, resize_to_stride
from mmseg_cod.models.layers.maps import get_grid, resize_bilinear, to_map, to_tokens
from mmseg_cod.models.losses.structure_loss import Target, WeightedBCEIoULoss
from mmseg_cod.models.necks.fgsa_adapter import PYRAMID_STRIDES, FGSAAdapterNeck
from mmseg_cod.models.precision import resolve_precision, use_precision
from mmseg_cod.models.presence import PresenceHead, summarize_scene
from mmseg_cod.models.segmentors.extra_views import apply_extra_views
from mmseg_cod.models.segmentors.inference_config import adapt_inference_config
from mmseg_cod.models.segmentors.size_groups import run_by_image_size
from mmseg_cod.predict.settings import ViewSettings
from mmseg_cod.predict.views import compute_probability, compute_view_logits

Config = dict[str, Any]


def _list_losses(head: Any) -> list[Any]:
    return list(head.loss_decode) if isinstance(head.loss_decode, nn.ModuleList) else [head.loss_decode]


def _has_structure_loss(head: Any) -> bool:
    return isinstance(head.loss_decode, WeightedBCEIoULoss) and head.sampler is None


def _compute_head_loss(prefix: str, head: Any, features: Sequence[Tensor], target: Target) -> dict[str, Tensor]:
    logits = resize_bilinear(head(features).float().contiguous(), get_grid(target.y), head.align_corners)
    return {f"{prefix}.{head.loss_decode.loss_name}": head.loss_decode.compute_loss(logits, target)}


def set_probability(sample: SegDataSample, probability: Tensor, threshold: float) -> SegDataSample:
    """Store a (1, H, W) float32 map, and the mask that follows from it.

    As in MMSegmentation, ``seg_logits`` holds a one-logit head's probability, not its logit.
    """
    sample.seg_logits = PixelData(data=probability)
    sample.pred_sem_seg = PixelData(data=(probability > threshold).to(torch.uint8))
    return sample


def read_view_settings(segmentor: EncoderDecoder) -> ViewSettings:
    """The current ``test_cfg`` of any segmentor. ``flip``, ``calibration`` and ``extra_views`` need one logit."""
    ignored = {} if segmentor.out_channels == 1 else {"flip": False, "calibration": None, "extra_views": False}
    test_cfg = {"mode": "whole", **(segmentor.test_cfg or {}), **ignored}
    if getattr(segmentor, "presence_head", None) is not None:  # it replaces the threshold on the maximum logit
        test_cfg["calibration"] = {**(test_cfg.get("calibration") or {}), "presence": None}
    return ViewSettings.from_test_cfg(test_cfg, segmentor.align_corners)


@MODELS.register_module()
class CODSegmentor(EncoderDecoder):
    """``EncoderDecoder``, with the same arguments, for both papers' networks.

    It passes the image and the backbone to an adapter neck. It rejects a checkpoint of another architecture,
    except in ``init_cfg``, from which it loads what fits.
    With a one-logit head it predicts float32 probabilities, at the mask's size where the sample names one.
    ``test_cfg`` also takes ``precision``: ``auto`` (the default), ``float32`` or ``bfloat16``; and, with
    one logit, ``flip``, which averages with the mirrored image's prediction; ``calibration``, the
    arguments of a ``Calibration``; and ``extra_views``, which adds the parts of an elongated image and close-ups of
    small or uncertain candidates. With one logit, it shares the test-time code of ``Predictor``::

        predict(): compute_view_logits() -> encode_decode() -> compute_logits()
                   compute_probability()
                   apply_extra_views()
    """

    CHECKS_STORED_STATE = True  # in every loader, so `load_state_strictly` need not

    def __init__(
        self,
        backbone: Config,
        decode_head: Config,
        neck: Config | None = None,
        auxiliary_head: Config | list[Config] | None = None,
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
        data_preprocessor: Config | None = None,
        pretrained: str | None = None,
        init_cfg: Config | list[Config] | None = None,
    ) -> None:
        if decode_head.get("out_channels") == 1 and decode_head.get("threshold") is None:
            decode_head = {**decode_head, "threshold": 0.5}  # MMSegmentation would choose 0.3
        test_cfg = {"mode": "whole", "precision": "auto", **(test_cfg or {})}
        pretrained_cfg, other_init_cfgs = split_init_cfg(init_cfg)
        super().__init__(
            backbone,
            decode_head,
            neck,
            auxiliary_head,
            train_cfg,
            ConfigDict(test_cfg),
            data_preprocessor,
            pretrained,
            other_init_cfgs or None,
        )
        self._pretrained_cfg = pretrained_cfg
        self.presence_head: PresenceHead | None = None
        self._compiled: dict[str, Callable[..., Any]] = {}
        read_view_settings(self)  # validates test_cfg
        if isinstance(getattr(self, "neck", None), FGSAAdapterNeck):
            self.neck.check_backbone(self.backbone)
        for head in self.get_heads().values():
            for loss in _list_losses(head) if head.out_channels == 1 else []:
                if isinstance(loss, DiceLoss) or (isinstance(loss, CrossEntropyLoss) and not loss.use_sigmoid):
                    raise CODError(
                        f"On a head with one logit, this {type(loss).__name__} does not learn the object. "
                        "Use WeightedBCEIoULoss, or CrossEntropyLoss with use_sigmoid=True."
                    )
        self.to(memory_format=torch.channels_last)

    def init_weights(self) -> None:
        super().init_weights()
        if self._pretrained_cfg:
            apply_pretrained_cfg(self, self._pretrained_cfg)
            self._pretrained_cfg = None

    @property
    def cfg(self) -> Any:
        """The whole config, which ``init_model`` and ``MMSegInferencer`` assign before they build a pipeline."""
        return self._cfg

    @cfg.setter
    def cfg(self, cfg: Any) -> None:
        adapt_inference_config(cfg)
        self._cfg = cfg

    def get_heads(self) -> dict[str, Any]:
        """Every supervised head, by its prefix in the log."""
        auxiliary = getattr(self, "auxiliary_head", None)
        if isinstance(auxiliary, nn.ModuleList):
            return {"decode": self.decode_head, **{f"aux_{index}": head for index, head in enumerate(auxiliary)}}
        return {"decode": self.decode_head} | ({} if auxiliary is None else {"aux": auxiliary})

    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if isinstance(getattr(self, "neck", None), FGSAAdapterNeck):
            return self.neck(inputs, self.backbone)
        return super().extract_feat(inputs)

    def enable_compile(self, mode: Literal["loss", "predict"], **options: Any) -> None:
        """Run ``compute_losses`` or ``compute_logits`` through ``torch.compile``, which takes ``options``.

        Call ``optimize_layers(model, "compile")`` first, as ``CODRunner`` does.
        A single GPU replays CUDA graphs. Several do not, since SyncBN and DDP communicate within the step.
        """
        if next(self.parameters()).is_cuda and get_world_size() == 1 and "backend" not in options:
            options.setdefault("mode", "reduce-overhead")
        # The functions are unbound, so that a deep copy of the model runs its own weights.
        function = type(self).compute_losses if mode == "loss" else type(self).compute_logits
        self._compiled[mode] = torch.compile(function, **{"dynamic": False, **options})

    def compute_losses(self, inputs: Tensor, masks: Tensor) -> dict[str, Tensor]:
        """One graph from (B, 3, H, W) images and (B, H, W) masks to each head's ``WeightedBCEIoULoss``."""
        features, target = self.extract_feat(inputs), Target.from_masks(masks, self.decode_head.ignore_index)
        losses = {}
        for prefix, head in self.get_heads().items():
            losses.update(_compute_head_loss(prefix, head, features, target))
        return losses

    def loss(self, inputs: Tensor, data_samples: list[SegDataSample]) -> dict[str, Tensor]:
        if self.training:
            self.presence_head = None  # it was fitted to the weights that training now changes
        if self.out_channels > 1:
            for sample in data_samples:  # stock losses take class indices, and our transforms can give soft masks
                if sample.gt_sem_seg.data.is_floating_point():
                    sample.gt_sem_seg = PixelData(data=sample.gt_sem_seg.data.round().long())
            return super().loss(inputs, data_samples)
        masks = torch.cat([sample.gt_sem_seg.data for sample in data_samples])
        if get_grid(masks) != get_grid(inputs):
            raise CODError(
                f"The masks are {get_grid(masks)} but the images {get_grid(inputs)}. "
                "In the training pipeline, load the mask before any transform that changes the size."
            )
        if all(map(_has_structure_loss, self.get_heads().values())):
            losses = self._compiled.get("loss", type(self).compute_losses)(self, inputs, masks)
            return {name: loss.clone() for name, loss in losses.items()}  # a CUDA graph reuses its output tensors
        features, target = self.extract_feat(inputs), Target.from_masks(masks, self.decode_head.ignore_index)
        losses = {}
        for prefix, head in self.get_heads().items():
            if _has_structure_loss(head):
                losses |= _compute_head_loss(prefix, head, features, target)
            else:
                losses |= add_prefix(head.loss(features, data_samples, self.train_cfg), prefix)
                losses.pop(f"{prefix}.acc_seg", None)  # with one logit, this is only the background fraction
        return losses

    def predict(self, inputs: Tensor, data_samples: list[SegDataSample] | None = None) -> list[SegDataSample]:
        """With one logit, the results are on the CPU, where the metric reads them."""
        if self.out_channels > 1:
            return super().predict(inputs, data_samples)
        settings, (height, width) = read_view_settings(self), get_grid(inputs)
        view_logits = compute_view_logits(lambda x: self.encode_decode(x, []).detach().cpu().numpy(), inputs, settings)
        samples = data_samples or [SegDataSample() for _ in inputs]
        for logits, sample in zip(view_logits, samples, strict=True):
            _, right, _, bottom = sample.get("img_padding_size", sample.get("padding_size", (0, 0, 0, 0)))
            unpadded_size = (int(height - bottom), int(width - right))
            output_size = tuple(sample.get("mask_shape", sample.get("ori_shape", unpadded_size))[:2])
            flip_direction = sample.flip_direction if sample.get("flip") else None
            probability = compute_probability(logits, settings, unpadded_size, output_size, flip_direction)
            if settings.extra_views:
                whole_probability = compute_probability(logits, settings, unpadded_size, unpadded_size, flip_direction)
                apply_extra_views(self, settings, sample, (height, width), whole_probability, probability)
            set_probability(sample, torch.from_numpy(probability)[None], self.decode_head.threshold)
        return samples

    def test_step(self, data: Any) -> list[SegDataSample]:
        return run_by_image_size(super().test_step, data)

    def val_step(self, data: Any) -> list[SegDataSample]:
        return run_by_image_size(super().val_step, data)

    def compute_logits(self, inputs: Tensor) -> Tensor:
        """One graph from (B, 3, H, W) images to a one-logit head's float32 output, at the head's stride."""
        if self.presence_head is not None:
            return self.presence_head(*self.compute_logits_and_summary(inputs))
        return self.decode_head(self.extract_feat(inputs)).float().contiguous()

    def compute_logits_and_summary(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The two inputs of ``PresenceHead``. The summary describes the encoder's last features."""
        if isinstance(self.backbone, LadderViT) and isinstance(getattr(self, "neck", None), FGSAAdapterNeck):
            inputs = resize_to_stride(inputs.contiguous(memory_format=torch.channels_last), PYRAMID_STRIDES[-1])
            taps, prefix_count = self.backbone.compute_normalized_taps(inputs), self.backbone.encoder.num_prefix_tokens
            features = self.neck(inputs, self.backbone, self.backbone.mix_taps(taps))
            tokens, grid = taps[-1], get_grid(inputs, STRIDE)
        else:
            features, prefix_count = self.extract_feat(inputs), 0
            tokens, grid = F.layer_norm(to_tokens(features[-1]), features[-1].shape[1:2]), get_grid(features[-1])
        logits = self.decode_head(features).float().contiguous()
        scene_features = tokens[:, 0] if prefix_count else tokens.mean(1)
        return logits, summarize_scene(logits, to_map(tokens[:, prefix_count:], grid), scene_features)

    def encode_decode(self, inputs: Tensor, batch_img_metas: list[Config]) -> Tensor:
        """Float32 logits of the input's size."""
        with use_precision(resolve_precision(self.test_cfg.precision, inputs.device), inputs.device):
            if self.out_channels > 1:
                return self.decode_head.predict(self.extract_feat(inputs), batch_img_metas, self.test_cfg).float()
            logits = self._compiled.get("predict", type(self).compute_logits)(self, inputs)
        return resize_bilinear(logits, get_grid(inputs), self.align_corners)

    def inference(self, inputs: Tensor, batch_img_metas: list[Config]) -> Tensor:
        # slide_inference overwrites the first meta's img_shape, and the base class warns if the ori_shapes differ.
        return super().inference(inputs, [{**batch_img_metas[0]}])

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.presence_head = PresenceHead.from_state(state_dict, prefix, next(self.parameters()).device)
        check_stored_state(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)
