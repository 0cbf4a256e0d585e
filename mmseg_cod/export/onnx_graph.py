"""Writing a model as ONNX with standard operators only, and verifying the result."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from mmengine.utils import digit_version
from torch import Tensor, nn

from mmseg_cod.checkpoints.loading import load_model
from mmseg_cod.datasets.demo import generate_scene
from mmseg_cod.datasets.readers import read_image
from mmseg_cod.export.inference_network import InferenceNetwork, build_inference_network
from mmseg_cod.export.openvino_support import check_openvino_support, replace_one_sided_dfts
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.outputs import check_outputs, stage_output
from mmseg_cod.io.resizing import Resizing, resize_image
from mmseg_cod.models.layers.fgsattn import DeformableConv
from mmseg_cod.models.segmentors.cod_segmentor import read_view_settings
from mmseg_cod.predict.graph_format import (
    INPUT_NAME,
    LOGITS_NAME,
    METADATA_KEY,
    OUTPUT_NAME,
    encode_metadata,
    get_graph_size,
)
from mmseg_cod.predict.settings import PredictionSettings
from mmseg_cod.predict.torch_engine import read_prediction_settings

TOLERANCE = 1e-4
MAX_SIDE = 4096
VERIFICATION_IMAGE = Path(__file__).with_name("raccoon.jpg")  # SciPy's public-domain sample image


class ExportResult(NamedTuple):
    size: Size
    settings: PredictionSettings
    max_difference: float  # in probability, between ONNX Runtime and torch
    foreground_fraction: float  # of the verification image
    runs_in_openvino: bool  # True if OpenVINO is not installed


class _SingleView(nn.Module):
    """Maps (1, 3, H, W) float32 RGB in 0 to 255 to the (1, 1, H, W) probability and the uncalibrated logits."""

    def __init__(self, network: InferenceNetwork) -> None:
        super().__init__()
        self.network, self.calibration = network, read_view_settings(network.segmentor).calibration

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network(image)
        return self.calibration(logits).sigmoid(), logits


def _convert_to_batch(image: np.ndarray, size: Size) -> Tensor:
    return torch.from_numpy(resize_image(image, size)).permute(2, 0, 1)[None].float().contiguous()


def _fix_input_size(settings: PredictionSettings, size: Size | None, model: str | Path) -> PredictionSettings:
    """Return ``settings`` if they have one input size that equals ``size``. Otherwise resize each image to ``size``."""
    if (graph_size := get_graph_size(settings)) and size in (None, graph_size):
        return settings
    if size is None:
        cause = f"uses {', '.join(settings.custom_transforms)}" if settings.custom_transforms else "has no fixed size"
        raise CODError(
            f"The test pipeline of {model} {cause}, which an exported graph cannot reproduce. "
            "Pass --size HEIGHT WIDTH to resize every image to that size instead."
        )
    resizing = Resizing(size, stock=bool(settings.resizing and settings.resizing.stock))
    return PredictionSettings(replace(settings.views, crop_size=None), settings.threshold, resizing)


@torch.no_grad()
def trace_network(network: InferenceNetwork, size: Size) -> Any:
    """Return an unoptimized ``torch.onnx.ONNXProgram``."""
    if digit_version(torch.__version__) < (2, 6):
        raise CODError("Export needs torch 2.6 or later. A checkpoint trained here exports from such an environment.")
    # The example differs from the verification image, so verification detects values that tracing made constant.
    example = _convert_to_batch(generate_scene(np.random.default_rng(0), 256)[0], size)
    network(example)  # fills the cached tables, which become constants
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.onnx.export(
            _SingleView(network).eval(),
            (example,),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME, LOGITS_NAME],
            opset_version=19 if any(isinstance(layer, DeformableConv) for layer in network.modules()) else 18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )


def save_program(program: Any, metadata: str, path: Path) -> None:
    program.optimize()
    replace_one_sided_dfts(program.model)
    graph = program.model.graph
    graph.outputs.pop()  # the logits remain as a named intermediate value
    for node in graph:
        node.metadata_props.clear()  # stack traces, which contain local paths
    program.model.metadata_props[METADATA_KEY] = metadata
    program.save(path, external_data=False)


def export_onnx(
    model: str | Path, output_path: str | Path, size: Size | None = None, encoder: str | Path | None = None
) -> ExportResult:
    """Write a graph for inputs of (height, width) ``size``. The default is the size of the model's test settings."""
    output_path = Path(output_path)
    if output_path.suffix != ".onnx":
        raise CODError(f"{output_path} must end in .onnx.")
    if Path(model).suffix == ".onnx":
        raise CODError(f"{model} is already exported. Pass a checkpoint or a bundled model as --model.")
    if size is not None and not all(32 <= side <= MAX_SIDE for side in size):
        raise CODError(f"The sides of --size must be from 32 to {MAX_SIDE}, not {size[0]} and {size[1]}.")
    check_outputs([output_path, output_path.with_suffix(".onnx.data")], "-o")  # weights over 2 GB are external
    segmentor, pipeline = load_model(model, encoder)
    network = build_inference_network(segmentor, "onnx")
    settings = _fix_input_size(read_prediction_settings(network, pipeline), size, model)
    settings = replace(settings, precision=(segmentor.test_cfg or {}).get("precision", "float32"))
    size = get_graph_size(settings)
    assert size is not None

    program, image = trace_network(network, size), _convert_to_batch(read_image(VERIFICATION_IMAGE), size)
    with torch.no_grad():
        expected = _SingleView(network)(image)[0].numpy()
    with stage_output(output_path) as staged_path:
        save_program(program, encode_metadata(settings), staged_path)
        onnxruntime.disable_telemetry_events()  # the ETW backend on Windows ignores ORT_DISABLE_TELEMETRY
        session = onnxruntime.InferenceSession(staged_path, providers=["CPUExecutionProvider"])
        difference = float(np.abs(session.run(None, {INPUT_NAME: image.numpy()})[0] - expected).max())
        if not difference <= TOLERANCE:
            raise CODError(
                f"ONNX Runtime differs from torch by {difference:.1e}, more than {TOLERANCE:.0e}, so {output_path} was "
                "not written. Update onnxruntime and onnxscript."
            )
        runs_in_openvino = check_openvino_support(staged_path, output_path)
    return ExportResult(size, settings, difference, float(np.mean(expected > settings.threshold)), runs_in_openvino)
