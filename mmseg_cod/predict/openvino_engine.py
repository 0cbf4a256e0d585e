"""The CPU engine for exported files and bundled models. It requires neither torch nor MMSegmentation."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from mmseg_cod.checkpoints.bundled import get_graph_path
from mmseg_cod.checkpoints.hub import fetch_hub_weights, hash_arrays
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.resizing import convert_to_size
from mmseg_cod.predict.engine_interface import LoadedModel
from mmseg_cod.predict.graph_format import INPUT_NAME, LOGITS_NAME, METADATA_KEY, decode_metadata
from mmseg_cod.predict.settings import PredictionSettings


def _import_openvino() -> Any:
    """Import OpenVINO without its model converter, which sends a usage event when it is imported.

    A None in ``sys.modules`` makes that import raise ``ImportError``, which OpenVINO ignores.
    """
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules["openvino.tools.ovc"]


openvino = _import_openvino()


class OpenVINOEngine:
    def __init__(self, compiled_model: Any) -> None:
        self._request = compiled_model.create_infer_request()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        inputs = np.ascontiguousarray(images, np.float32)
        return np.concatenate([self._request.infer(image[None], share_inputs=True)[0] for image in inputs])


def _read_graph(core: Any, path: Path) -> tuple[Any, PredictionSettings, dict[str, Any]]:
    try:
        graph = core.read_model(path)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise CODError(f"OpenVINO cannot read {path} ({reason}). Copy or export it again.") from None
    key = ["framework", METADATA_KEY]
    return graph, *decode_metadata(graph.get_rt_info(key).astype(str) if graph.has_rt_info(key) else "", path)


def _compile_graph(core: Any, graph: Any, precision: str) -> Any:
    """Compile the subgraph from the image to the logits."""
    graph = openvino.Model(graph.add_outputs(LOGITS_NAME), [graph.input(INPUT_NAME).get_node()])
    use_bfloat16 = precision != "float32" and "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "bf16" if use_bfloat16 else "f32"})


def _build_loaded_model(compiled_model: Any, settings: PredictionSettings) -> LoadedModel:
    size = convert_to_size(list(compiled_model.input().shape)[2:])
    return LoadedModel(OpenVINOEngine(compiled_model), settings, fixed_size=size)


def load_exported_graph(path: Path, precision: str) -> LoadedModel:
    core = openvino.Core()
    graph, settings, _ = _read_graph(core, path)
    precision = settings.precision if precision == "auto" else precision
    return _build_loaded_model(_compile_graph(core, graph, precision), settings)


def _read_encoder(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError):
        raise CODError(f"{path} is absent, damaged or not a float32 .safetensors file. Fetch it again.") from None


def _bind_weights(graph: Any, tensors: dict[str, dict[str, np.ndarray]]) -> None:
    """Replace each input named ``FILE/KEY`` with a constant that shares the memory of ``tensors[FILE][KEY]``."""
    for port in graph.inputs:
        if port.any_name != INPUT_NAME:
            file, key = port.any_name.split("/")
            port.replace(openvino.op.Constant(np.asarray(tensors[file][key], np.float32), True).output(0))


def load_bundled_graph(checkpoint_path: Path, precision: str, encoder: str | Path | None) -> LoadedModel:
    """Compile a bundled graph, whose weights are inputs named ``encoder/KEY`` and ``checkpoint/KEY``."""
    core, graph_path = openvino.Core(), get_graph_path(checkpoint_path)
    if not graph_path.is_file():
        raise CODError(
            f"{checkpoint_path} has no up-to-date graph. Run tools/bundle_graphs.py, or reinstall mmseg_cod."
        )
    graph, settings, entries = _read_graph(core, graph_path)
    source, keys = entries["encoder"]["source"], entries["encoder"]["keys"]
    encoder_path = fetch_hub_weights(source) if encoder is None else Path(encoder).expanduser()
    tensors = {"encoder": _read_encoder(encoder_path), "checkpoint": load_file(checkpoint_path)}
    with ThreadPoolExecutor(1) as pool:  # compilation leaves a core idle, so the checksum does not delay the start
        checksum = pool.submit(hash_arrays, ((key, tensors["encoder"].get(key, np.empty(0))) for key in keys))
        try:
            _bind_weights(graph, tensors)
            return _build_loaded_model(_compile_graph(core, graph, precision), settings)
        finally:  # also explains a missing key or another shape
            if checksum.result() != entries["encoder"]["sha256"]:
                raise CODError(
                    f"{checkpoint_path.stem} was trained on the frozen weights {source}, but {encoder_path} has "
                    "another checksum. Pass the original file with `--encoder`."
                )
