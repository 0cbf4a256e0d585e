"""Writing a bundled model's graph, whose weights are inputs that the OpenVINO engine fills from two files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from mmseg_cod.checkpoints.bundled import get_graph_path, resolve_model_path
from mmseg_cod.checkpoints.hub import fetch_hub_weights
from mmseg_cod.checkpoints.loading import load_model
from mmseg_cod.checkpoints.stored_state import read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.export.inference_network import build_inference_network
from mmseg_cod.export.onnx_graph import VERIFICATION_IMAGE, save_program, trace_network
from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.graph_format import encode_metadata, get_graph_size
from mmseg_cod.predict.predictor import Predictor
from mmseg_cod.predict.torch_engine import read_prediction_settings

TOLERANCE = 1e-3  # in probability: a quarter of an 8-bit step


def _convert_weights_to_inputs(graph: Any, tensors: Mapping[str, tuple[str, np.ndarray]]) -> None:
    """``tensors`` maps a state-dict key to an input name and a value. Folded weights differ, and remain."""
    for name, value in list(graph.initializers.items()):
        input_name, array = tensors.get(name.partition("segmentor.")[2], (None, np.empty(0)))
        if input_name and np.array_equal(value.const_value.numpy(), array):
            del graph.initializers[name]
            value.const_value, value.name = None, input_name
            graph.inputs.append(value)


def write_bundled_graph(name: str) -> tuple[Path, float]:
    """Replace the graph of the bundled model ``name``. Return its path, and its maximum difference from torch."""
    checkpoint_path = resolve_model_path(name)
    segmentor, pipeline = load_model(name)
    ((prefix, omitted),) = read_record(read_tensor_file(checkpoint_path)["state_dict"])["omitted"].items()
    network = build_inference_network(segmentor, "onnx", merge_weights=False)
    settings = read_prediction_settings(network, pipeline)
    if (size := get_graph_size(settings)) is None:
        raise CODError(f"The test pipeline of {name} has no fixed size. Use ResizePair without keep_ratio.")
    program = trace_network(network, size)

    encoder_state = load_file(fetch_hub_weights(omitted["source"]))
    tensors = {f"{prefix}.{key}": (f"encoder/{key}", array) for key, array in encoder_state.items()}
    tensors |= {key: (f"checkpoint/{key}", array) for key, array in load_file(checkpoint_path).items()}
    _convert_weights_to_inputs(program.model.graph, tensors)
    encoder = omitted | {"keys": sorted(segmentor.get_submodule(prefix).frozen_keys)}
    for stale_path in checkpoint_path.parent.glob(f"{name}.*.onnx"):
        stale_path.unlink()
    save_program(program, encode_metadata(settings, encoder=encoder), graph_path := get_graph_path(checkpoint_path))

    actual, expected = (
        Predictor(name, device="cpu", precision="float32", engine=engine)(VERIFICATION_IMAGE).probability
        for engine in ("openvino", "torch")
    )
    if not (difference := float(np.abs(actual - expected).max())) <= TOLERANCE:
        graph_path.unlink()
        raise CODError(f"The graph of {name} differs from torch by {difference:.1e}, more than {TOLERANCE:.0e}.")
    return graph_path, difference
