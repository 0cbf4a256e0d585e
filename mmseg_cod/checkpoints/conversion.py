"""Converting checkpoints: from the format of FGSA-Net's authors, and to half precision for publishing."""

from pathlib import Path

from mmengine.config import Config

from mmseg_cod import __version__
from mmseg_cod.checkpoints.authors_keys import convert_authors_state
from mmseg_cod.checkpoints.loading import build_model, read_stored_config
from mmseg_cod.checkpoints.pretrained import is_remote
from mmseg_cod.checkpoints.saving import build_checkpoint, find_non_finite_key, write_checkpoint
from mmseg_cod.checkpoints.sources import read_checkpoint
from mmseg_cod.checkpoints.stored_state import RECORD_KEY, encode_record, read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import check_outputs


def convert_authors_checkpoint(cfg: Config, source: str, target: str) -> None:
    """Write the authors' checkpoint in this package's format. It keeps its frozen encoder, so it needs no download."""
    check_outputs([Path(target)], "target")
    model = build_model(cfg.model, convert_authors_state(read_tensor_file(source)["state_dict"]), source)
    write_checkpoint(target, build_checkpoint(model, cfg, CODDataset.METAINFO))


def check_publishing_target(target: str) -> None:
    check_outputs([Path(target)], "target")
    if Path(target).suffix != ".safetensors":
        raise CODError(f"{target} must end in .safetensors.")


def publish_checkpoint(source: str, target: str) -> None:
    """Write the model alone, as half-precision safetensors."""
    check_publishing_target(target)
    checkpoint = read_checkpoint(source)
    state = {key: t.half().contiguous() if t.is_floating_point() else t for key, t in checkpoint["state_dict"].items()}
    if name := find_non_finite_key(state):
        raise CODError(f"{source}: {name} is not finite in float16. Publish the original checkpoint instead.")

    def strip_directory(weights: str | None) -> str | None:
        return weights if weights is None or is_remote(weights) else Path(weights).name

    record = read_record(state)
    for omitted in record["omitted"].values():
        omitted["source"] = strip_directory(omitted["source"])
    cfg = read_stored_config(checkpoint, source)
    encoder = cfg["model"]["backbone"].get("encoder", cfg["model"]["backbone"])
    if "weights" in encoder:
        encoder["weights"] = strip_directory(encoder["weights"])
    meta = {
        "mmseg_cod_version": __version__,
        "dataset_meta": checkpoint["meta"].get("dataset_meta", {}),
        "cfg_dict": cfg,
    }
    write_checkpoint(target, {"meta": meta, "state_dict": state | {RECORD_KEY: encode_record(record)}})
