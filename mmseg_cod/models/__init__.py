"""The model components. Importing this package registers them in ``mmseg.registry.MODELS``."""

from mmseg_cod.models.backbones.ladder import LadderViT
from mmseg_cod.models.backbones.resnets import FiveLevelRes2Net, FiveLevelResNet
from mmseg_cod.models.backbones.timm_pyramid import TimmPyramid
from mmseg_cod.models.backbones.timm_vits import TimmBEiT, TimmRoPEViT, TimmSAM, TimmViT
from mmseg_cod.models.backbones.uniperceiver import UniPerceiverViT
from mmseg_cod.models.data_preprocessor import CODDataPreProcessor
from mmseg_cod.models.decode_heads.hfad import HFADHead, PartialDecoderHead
from mmseg_cod.models.decode_heads.subpixel import SubPixelHead
from mmseg_cod.models.decode_heads.upernet import FastUPerHead
from mmseg_cod.models.layers.fgsattn import FGSAttn
from mmseg_cod.models.losses.structure_loss import WeightedBCEIoULoss
from mmseg_cod.models.necks.cfc import CFCNeck
from mmseg_cod.models.necks.fgsa_adapter import FGSAAdapterNeck
from mmseg_cod.models.necks.simple_pyramid import SimplePyramidNeck
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor
from mmseg_cod.models.segmentors.tta import CODTTAModel

__all__ = [
    "CFCNeck",
    "CODDataPreProcessor",
    "CODSegmentor",
    "CODTTAModel",
    "FGSAAdapterNeck",
    "FGSAttn",
    "FastUPerHead",
    "FiveLevelRes2Net",
    "FiveLevelResNet",
    "HFADHead",
    "LadderViT",
    "PartialDecoderHead",
    "SimplePyramidNeck",
    "SubPixelHead",
    "TimmBEiT",
    "TimmPyramid",
    "TimmRoPEViT",
    "TimmSAM",
    "TimmViT",
    "UniPerceiverViT",
    "WeightedBCEIoULoss",
]
