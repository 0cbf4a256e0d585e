"""The models that the page can select."""

import gc
import logging
from collections.abc import Callable
from threading import Lock

from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.predictor import Predictor


class ModelLoadError(Exception):
    """The selected model is unavailable, which affects every upload."""


class ModelCache:
    """Holds the initial model and the most recently used other one. Threads may share an instance."""

    def __init__(self, name: str, predictor: Predictor, load_predictor: Callable[[str], Predictor]) -> None:
        self._initial_name, self._initial_predictor, self._load_predictor = name, predictor, load_predictor
        self._other_predictors: dict[str, Predictor] = {}
        self._lock = Lock()

    def get_predictor(self, name: str) -> Predictor:
        """Load the model if necessary. The initial model does not wait for another one's download."""
        if name == self._initial_name:
            return self._initial_predictor
        with self._lock:
            if name not in self._other_predictors:
                self._other_predictors.clear()
                gc.collect()  # build_predictor calls gc.freeze, after which a model's reference cycles are never freed
                try:
                    self._other_predictors[name] = self._load_predictor(name)
                except CODError as error:
                    raise ModelLoadError(f"The model {name} could not be loaded. {error}") from None
                except Exception as error:  # such as MemoryError, or an HTTP client's own type
                    logging.getLogger(__name__).exception("Loading the model %s failed.", name)
                    raise ModelLoadError(f"The model {name} could not be loaded: {error!r}.") from None
            return self._other_predictors[name]
