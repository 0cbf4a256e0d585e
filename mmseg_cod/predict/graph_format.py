"""The names and metadata that ``export`` writes into an ONNX graph and the OpenVINO engine reads."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.predict.settings import PredictionSettings

FORMAT_VERSION = 1
METADATA_KEY = "mmseg_cod"
INPUT_NAME, OUTPUT_NAME = "image", "probability"
LOGITS_NAME = "logits"  # an intermediate value, so that the graph has a single output


def get_graph_size(settings: PredictionSettings) -> Size | None:
    """The input size of the network under ``settings``, or None if it depends on the image."""
    if settings.custom_transforms:
        return None
    if settings.resizing is None or settings.resizing.keep_ratio:
        return settings.views.crop_size
    size = settings.resizing.size
    return settings.views.compute_window_size(settings.padding.compute_size(size) if settings.padding else size)


def encode_metadata(settings: PredictionSettings, **entries: Any) -> str:
    return json.dumps({"format": FORMAT_VERSION, "settings": asdict(settings), **entries})


def decode_metadata(text: str, path: Path) -> tuple[PredictionSettings, dict[str, Any]]:
    """Return the settings and all entries of the graph at ``path``."""
    try:
        entries = json.loads(text)
        if entries["format"] > FORMAT_VERSION:
            raise CODError(f"{path} has format {entries['format']}, from a later release. Update mmseg_cod.")
        return PredictionSettings.from_dict(entries["settings"]), entries
    except (ValueError, LookupError, TypeError):
        raise CODError(f"{path} has no valid mmseg_cod metadata. Write it again with `mmseg-cod export`.") from None
