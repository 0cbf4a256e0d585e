"""Measuring a model's size, arithmetic, throughput and memory."""

import copy
import math
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from mmseg.models.segmentors import EncoderDecoder
from torch.overrides import BaseTorchFunctionMode
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from mmseg_cod.export.inference_network import InferenceNetwork, build_inference_network
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.models.precision import resolve_precision
from mmseg_cod.models.segmentors.cod_segmentor import CODSegmentor
from mmseg_cod.predict.graph_format import get_graph_size
from mmseg_cod.predict.torch_engine import TorchEngine, TransformConfig, read_prediction_settings

Shape = Sequence[int]
_WARMUP_COUNT, _MIN_REPEAT_COUNT = 2, 3


def _count_attention_flops(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _count_deformable_conv_flops(_input: Shape, weight: Shape, offset: Shape, *_: Any, **__: Any) -> int:
    return 2 * offset[0] * math.prod(offset[2:]) * math.prod(weight)


@torch.no_grad()
def count_macs(model: EncoderDecoder, size: Size) -> int:
    """Count the multiply-accumulates of the convolutions, matrix products and attention for one image."""
    # Without trainable parameters: the counter's module hooks reject their views under `no_grad`.
    model = copy.deepcopy(model, {id(p): torch.nn.Parameter(p.detach(), False) for p in model.parameters()})
    formulas: dict[Any, Any] = {torch.ops.torchvision.deform_conv2d: _count_deformable_conv_flops}
    if cpu_attention := getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None):
        formulas[cpu_attention] = _count_attention_flops  # many releases of torch count this kernel as 0
    if isinstance(model, CODSegmentor):
        model.test_cfg.precision = "float32"
    # A function mode disables the fused path of nn.MultiheadAttention, for which the counter has no formula.
    with BaseTorchFunctionMode(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        InferenceNetwork(model)(torch.zeros(1, 3, *size, device=next(model.parameters()).device))
    return counter.get_total_flops() // 2


def _measure_latency(run_batch: Callable[[], object], min_seconds: float) -> float:
    """Return the median seconds per call, after a warm-up."""
    durations: list[float] = []
    while len(durations) < _WARMUP_COUNT + _MIN_REPEAT_COUNT or sum(durations[_WARMUP_COUNT:]) < min_seconds:
        start = time.perf_counter()
        run_batch()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[_WARMUP_COUNT:])


def measure_peak_allocation(run_batch: Callable[[], object], device: torch.device) -> int:
    """Return the maximum number of bytes that the tensors of one call occupy on ``device``."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        baseline = torch.cuda.memory_allocated(device)
        run_batch()
        return torch.cuda.max_memory_allocated(device) - baseline
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        run_batch()
    events = sorted(
        (event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"),
        key=lambda event: event.start_ns() if hasattr(event, "start_ns") else event.start_us(),
    )
    return max(accumulate(event.nbytes() for event in events), default=0)


def profile_model(
    model: EncoderDecoder,
    pipeline: Sequence[TransformConfig],
    size: Size | None,
    precision: str,
    batch_size: int,
    min_seconds: float,
) -> dict[str, Any]:
    """Return the measurements of ``mmseg-cod profile``, on the device of ``model``.

    The counts describe ``model`` as it trains. The speed and the memory are those of its inference network.
    ``size`` None is the input size under the test ``pipeline``.
    """
    device = next(model.parameters()).device
    network = build_inference_network(model, "torch", None if precision == "auto" else precision)
    if (size := size or get_graph_size(read_prediction_settings(network, pipeline))) is None:
        raise CODError("The model's test pipeline has no fixed input size. Pass --size HEIGHT WIDTH.")
    precision = network.segmentor.test_cfg.precision if isinstance(model, CODSegmentor) else "float32"
    engine, images = TorchEngine(network), np.random.default_rng(0).integers(0, 256, (batch_size, 3, *size), np.uint8)
    latency = _measure_latency(lambda: engine(images), min_seconds)
    weight_bytes = sum(tensor.nbytes for tensor in chain(network.parameters(), network.buffers()))
    peak_bytes = weight_bytes + measure_peak_allocation(lambda: engine(images), device)
    return {
        "input_size": list(size),
        "batch_size": batch_size,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "thread_count": torch.get_num_threads(),
        "precision": str(resolve_precision(precision, device)).removeprefix("torch."),
        "parameter_count": sum(p.numel() for p in model.parameters()),
        "trainable_parameter_count": sum(p.numel() for p in model.parameters() if p.requires_grad),
        "gmacs": count_macs(model, size) / 1e9,
        "images_per_second": batch_size / latency,
        "peak_memory_mb": peak_bytes / 1e6,
    }
