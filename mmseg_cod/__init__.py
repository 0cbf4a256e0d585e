"""Camouflaged object detection for MMSegmentation.

Importing this package loads neither torch nor MMSegmentation. ``mmseg_cod.register`` adds the
components to MMSegmentation's registries.
"""

from typing import TYPE_CHECKING, Any

from mmseg_cod.io.errors import CODError

if TYPE_CHECKING:
    from mmseg_cod.predict.prediction import Prediction
    from mmseg_cod.predict.predictor import Predictor

__all__ = ["CODError", "Prediction", "Predictor"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("Prediction", "Predictor"):
        from mmseg_cod.predict import predictor

        return getattr(predictor, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
