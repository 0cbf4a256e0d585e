"""An exported graph does not crash OpenVINO."""

import numpy as np
import pytest

from mmseg_cod.io.errors import CODError

onnx = pytest.importorskip("onnx")
ir = pytest.importorskip("onnxscript").ir
openvino = pytest.importorskip("mmseg_cod.predict.openvino_engine").openvino
openvino_support = pytest.importorskip("mmseg_cod.export.openvino_support")


@pytest.mark.parametrize("length", [2, 7, 8])
def test_one_sided_dfts_run_in_openvino(length, tmp_path):
    graph = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        filter (float[1, 3, {length}, 1] signal, float[1, 3, {length // 2 + 1}, 2] gains)
            => (float[1, 3, {length}, 1] filtered) <int64 length = {{{length}}}>
        {{
            spectrum = DFT <axis = 2, inverse = 0, onesided = 1> (signal, length)
            product = Mul (spectrum, gains)
            filtered = DFT <axis = 2, inverse = 1, onesided = 1> (product, length)
        }}
    """)
    openvino_support.replace_one_sided_dfts(model := ir.from_proto(graph))
    assert not any("onesided" in node.attributes for node in model.graph)
    ir.save(model, path := tmp_path / "model.onnx")
    rng = np.random.default_rng(0)
    signal, gains = rng.random((1, 3, length, 1), np.float32), rng.random((1, 3, length // 2 + 1, 2), np.float32)
    spectrum = np.fft.rfft(signal[..., 0])
    expected = np.fft.irfft(spectrum.real * gains[..., 0] + 1j * spectrum.imag * gains[..., 1], length)
    actual = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})([signal, gains])[0]
    np.testing.assert_allclose(actual[..., 0], expected, atol=1e-5)


def test_rejection_and_crash_are_reported(monkeypatch, tmp_path):
    paths = tmp_path / "staged.onnx", tmp_path / "model.onnx"
    paths[0].write_text("not a graph")
    assert not openvino_support.check_openvino_support(*paths)
    monkeypatch.setattr(openvino_support, "_INFERENCE_SCRIPT", "import os; os._exit(139)")
    with pytest.raises(CODError, match=r"exit status 139.*model\.onnx was not written"):
        openvino_support.check_openvino_support(*paths)
