"""Converting a state dict from the key names of FGSA-Net's authors to those of this package."""

from collections.abc import Mapping

from torch import Tensor

from mmseg_cod.checkpoints.pretrained import StateDict, rename_keys
from mmseg_cod.models.backbones.uniperceiver import UniPerceiverViT

_ADAPTER_RULES = [
    *[(rf"^fbnm\.stem\.{3 * i + j}\.(?=\D)", f"fbnm.stem.{i}.{j}.") for i in range(3) for j in range(2)],
    *[(rf"^fbnm\.conv{i + 2}\.", f"fbnm.convs.{i}.") for i in range(3)],
    *[(rf"^fbnm\.attention{i + 2}\.", f"fbnm.attentions.{i}.") for i in range(3)],
    *[(rf"^fbnm\.fc{i + 2}\.", f"fbnm.projections.{i}.") for i in range(3)],
    *[(rf"^norm{i + 1}\.", f"output.norms.{i}.") for i in range(4)],
    *[(rf"\.extra_extractors\.{i}\.", f".extractors.{i + 1}.") for i in range(2)],
    (r"\.extractor\.", ".extractors.0."),
    (r"^fbnm\.fc1\.", "output.stem_projection."),
    (r"^up\.", "output.up."),
    (r"^adaptations\.", "fbfes."),
    (r"\.fc\.0\.0\.", ".core.fc."),
    (r"\.dwconv\.dwconv\.", ".dwconv."),
]


def convert_authors_state(state: Mapping[str, Tensor]) -> StateDict:
    """Split the authors' ``backbone.*`` into the backbone and the neck, and convert each head's two logits into one.

    The softmax of (z0, z1) is the sigmoid of z1 - z0, so predictions stay the same.
    """
    converted = {}
    for key, tensor in rename_keys(state, [(r"^module\.", "")]).items():
        part, _, name = key.partition(".")
        if part == "backbone":
            in_vit = name.startswith(("visual_embed.", "layers."))
            (name,) = rename_keys({name: tensor}, UniPerceiverViT.KEY_RULES if in_vit else _ADAPTER_RULES)
            key = f"{'backbone' if in_vit else 'neck'}.{name}"
        elif name.startswith("conv_seg.") and len(tensor) == 2:
            tensor = tensor[1:] - tensor[:1]
        converted[key] = tensor
    return converted
