"""Adapting a config to MMSegmentation's inference APIs, which find the image loader by its position or its name."""

from typing import Any

from mmengine.config import Config, ConfigDict


class _PhotoLoaderConfig(ConfigDict):
    """Keeps its type when ``inference_model`` receives an array. The replacement would reject every later path."""

    def __setitem__(self, name: str, value: Any) -> None:
        if (name, value) != ("type", "LoadImageFromNDArray"):
            super().__setitem__(name, value)


def _starts_with_photo_loader(pipeline: Any) -> bool:
    return isinstance(pipeline, list) and bool(pipeline) and pipeline[0].get("type") == "LoadPhoto"


def adapt_inference_config(cfg: Config) -> None:
    """Modify ``cfg`` in place, as the APIs do. Its pipelines give the same results as before."""
    if _starts_with_photo_loader(cfg.get("test_pipeline")):
        cfg.test_pipeline[0] = _PhotoLoaderConfig(cfg.test_pipeline[0])
    dataset = (cfg.get("test_dataloader") or {}).get("dataset", {})
    if _starts_with_photo_loader(dataset.get("pipeline")):  # MMSegInferencer requires a loader of this name
        dataset["pipeline"] = [{"type": "LoadImageFromFile"}, *dataset["pipeline"]]
