import os
import shutil
import signal
from pathlib import Path

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # the tests and their subprocesses run in parallel
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the tests import ONNX Runtime themselves
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """The reference tensors and real data, which are kept beside the checkout and not in it."""
    path = ROOT.parent / "shared"
    if not path.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return path


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A tiny FGSA-Net with a frozen encoder from a file, its data, and a finished run of two epochs."""
    from tiny import Project

    return Project(tmp_path_factory.mktemp("tiny project"))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def browser_page(browser):
    with browser.new_context() as context:
        yield context.new_page()
