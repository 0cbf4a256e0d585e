"""Downloading an encoder from the Hugging Face hub, and the checksum of its tensors, without torch."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mmseg_cod.io.errors import CODError

HUB_PREFIX = "hf-hub:"
_HUB_FILE = "model.safetensors"


@contextmanager
def translate_download_errors(url: str) -> Iterator[None]:
    try:
        yield
    except CODError:
        raise
    except Exception as error:  # each HTTP library has its own exception types
        reason = (isinstance(error, ConnectionError) and str(error)) or type(error).__name__
        raise CODError(
            f"The pretrained encoder is not cached and could not be downloaded ({reason}). Fetch {url} on another "
            "machine, and pass that file with `--encoder FILE`, `Predictor(encoder=FILE)` or, in a config, the "
            "encoder's `weights`."
        ) from error


def fetch_hub_weights(source: str) -> Path:
    """Return the cached file of ``hf-hub:OWNER/NAME``, which is downloaded if it is absent."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    repository = source.removeprefix(HUB_PREFIX)
    with translate_download_errors(f"https://huggingface.co/{repository}/resolve/main/{_HUB_FILE}"):
        cached = try_to_load_from_cache(repository, _HUB_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _HUB_FILE))


def hash_arrays(named_arrays: Iterable[tuple[str, np.ndarray]]) -> str:
    """SHA-256 of the names and values of contiguous float32 arrays, which must be sorted by name."""
    digest = hashlib.sha256()
    for name, array in named_arrays:
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()
