"""Pretrained weights in torch's old formats, and their download."""

import os
import shlex
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tiny import assert_same_tensors

from mmseg_cod.checkpoints.pretrained import load_pretrained
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.io.errors import CODError


def save_legacy_file(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_non_zip_file_loads_every_dtype_and_view(tmp_path):
    matrix = torch.arange(24.0).view(4, 6)
    state = torch.nn.BatchNorm1d(3).state_dict()
    state |= {"transposed": matrix.T, "slice": matrix[1:, 2::2], "empty": torch.zeros(0, 3)}
    state["parameter"] = torch.nn.Parameter(matrix + 1)
    for name in ("float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"):
        state[name] = matrix.to(getattr(torch, name))
    loaded = read_tensor_file(save_legacy_file({"model": state, "epoch": 3}, tmp_path / "old.pth"))
    assert_same_tensors(loaded["state_dict"], state)
    assert [tensor.dtype for tensor in loaded["state_dict"].values()] == [tensor.dtype for tensor in state.values()]
    assert loaded["epoch"] == 3


def test_non_zip_file_is_damaged_at_any_truncation(tmp_path):
    path = save_legacy_file(torch.nn.Linear(3, 2).state_dict(), tmp_path / "old.pth")
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(CODError, match="is damaged"):
            read_tensor_file(path)


def test_non_zip_file_runs_no_code_until_the_user_converts_it(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    state = {"weight": torch.arange(3.0)}
    path = save_legacy_file({"state_dict": state, "meta": Payload()}, tmp_path / "my old.pth")
    with pytest.raises(CODError, match="could run code") as error:
        read_tensor_file(path)
    assert not (tmp_path / "marker").exists()
    subprocess.run([sys.executable, *shlex.split(str(error.value).splitlines()[-1])[1:]], check=True)
    assert_same_tensors(read_tensor_file(tmp_path / "my old-converted.pth")["state_dict"], state)


def test_tar_format_is_named(tmp_path):
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    with pytest.raises(CODError, match=r"(?s)tar format.*python -c"):
        read_tensor_file(tmp_path / "old.pth")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a Linear layer's weights, cut to ``byte_limit``, and counts the requests."""
    model = torch.nn.Linear(300, 300)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    content = (tmp_path / "weights.pth").read_bytes()
    state = SimpleNamespace(weight=model.weight, byte_limit=None, sends_length=True, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(200)
            if state.sends_length:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: state.byte_limit])

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{http_server.server_port}/weights.pth"
        yield state
        http_server.shutdown()


def assert_loads_served_weights(server):
    model = torch.nn.Linear(300, 300)
    load_pretrained(model, server.url, [])
    assert torch.equal(model.weight, server.weight)


@pytest.mark.parametrize("sends_length", [True, False])
def test_interrupted_download_is_not_cached(server, sends_length):
    server.byte_limit, server.sends_length = 100_000, sends_length
    with pytest.raises(CODError, match="could not be downloaded"):
        assert_loads_served_weights(server)
    assert not list(Path(torch.hub.get_dir()).rglob("*.pth"))
    server.byte_limit = None
    assert_loads_served_weights(server)


def test_truncated_cache_entry_is_downloaded_again(server):
    assert_loads_served_weights(server)
    os.truncate(next(Path(torch.hub.get_dir()).rglob("*.pth")), 100_000)
    assert_loads_served_weights(server)


def test_concurrent_loads_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_loads_served_weights, [server] * 4))
    assert len(server.requests) == 1
