"""Keeping an exported graph runnable in OpenVINO, with which ``predict`` runs it."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript.rewriter.pattern import RewriteRule

from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.requirements import has_openvino

_INFERENCE_SCRIPT = """
import pathlib, sys, numpy
from mmseg_cod.predict.openvino_engine import load_exported_graph
model = load_exported_graph(pathlib.Path(sys.argv[1]), "float32")
model.engine(numpy.zeros((1, 3, *model.fixed_size), numpy.uint8))
"""


def _add_constant(op: Any, values: list[int], dtype: type = np.int64) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, dtype)))


def _match_real_dft(op: Any, signal: Any, length: Any, axis: Any) -> Any:
    return op.DFT(signal, length, axis=axis, inverse=0, onesided=1)


def _build_complex_dft(op: Any, signal: Any, length: Any, axis: Any) -> Any:
    """Give ``signal`` a zero imaginary part, transform it, and keep the non-negative frequencies."""
    spectrum = op.DFT(op.Mul(signal, _add_constant(op, [1, 0], np.float32)), axis=axis.value)
    indices = list(range(length.const_value.numpy().item() // 2 + 1))
    return op.Gather(spectrum, _add_constant(op, indices), axis=axis.value)


def _match_inverse_real_dft(op: Any, spectrum: Any, length: Any, axis: Any) -> Any:
    return op.DFT(spectrum, length, axis=axis, inverse=1, onesided=1)


def _build_inverse_complex_dft(op: Any, spectrum: Any, length: Any, axis: Any) -> Any:
    """Append the conjugate frequencies to ``spectrum``, invert it, and keep the real part."""
    sample_count = length.const_value.numpy().item()
    bin_count = sample_count // 2 + 1
    indices = [k if k < bin_count else bin_count + sample_count - k for k in range(sample_count)]
    with_conjugates = op.Concat(spectrum, op.Mul(spectrum, _add_constant(op, [1, -1], np.float32)), axis=axis.value)
    spectrum = op.Gather(with_conjugates, _add_constant(op, indices), axis=axis.value)
    return op.Gather(op.DFT(spectrum, axis=axis.value, inverse=1), _add_constant(op, [0]), axis=-1)


def replace_one_sided_dfts(model: ir.Model) -> None:
    """OpenVINO infers a wrong shape for the operator of ``rfft``, and segfaults on that of ``irfft``."""
    RewriteRule(_match_real_dft, _build_complex_dft).apply_to_model(model)
    RewriteRule(_match_inverse_real_dft, _build_inverse_complex_dft).apply_to_model(model)


def check_openvino_support(path: Path, output_path: Path) -> bool:
    """Run the graph at ``path`` in a subprocess. Return False if OpenVINO rejects it, and raise if it crashes."""
    if not has_openvino():
        return True
    status = subprocess.run([sys.executable, "-c", _INFERENCE_SCRIPT, path], capture_output=True).returncode
    if status not in (0, 1):
        raise CODError(
            f"OpenVINO crashes on this model's graph (exit status {status}), so {output_path} was not written. "
            "Update openvino, replace unusual operators in your own modules, or predict with the checkpoint."
        )
    return status == 0
