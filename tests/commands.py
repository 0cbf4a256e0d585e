"""Running the commands as separate processes, forked from a server that has the libraries preloaded."""

import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["mmseg_cod.register"])


class Result(NamedTuple):
    code: int
    output: str

    def assert_success(self):
        assert self.code == 0, self.output[-3000:]
        return self.output

    def get_error(self):
        """Assert exit code 1 without a traceback, and return the error message."""
        assert self.code == 1 and "Traceback" not in self.output, self.output[-3000:]
        return self.output[self.output.rindex("error: ") :]


def _run_script(script, arguments, log, cwd, env):
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.setsid()
    os.chdir(cwd or os.path.dirname(log))
    os.environ.update(env or {})
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")


class Command:
    def __init__(self, script, *arguments, cwd=None, env=None):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._log = Path(self._temporary_directory.name, "log")
        self._log.touch()
        arguments = (str(ROOT / script), list(map(str, arguments)), str(self._log), cwd, env)
        self.process = _context.Process(target=_run_script, args=arguments)
        self.process.start()

    def wait(self):
        self.process.join(300)
        self.process.kill()
        with self._temporary_directory:
            return Result(self.process.exitcode, self._log.read_text())


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def run_tool(name, *arguments, **options):
    return Command(f"tools/{name}.py", *arguments, **options).wait()


def run_cli(*arguments, **options):
    return Command("mmseg_cod/__main__.py", *arguments, **options).wait()
