"""The directory beside the output in which an unfinished run keeps its data, its state and its checkpoints."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmseg_cod.io.atomic_writes import write_atomically
from mmseg_cod.io.errors import CODError


class WorkDirectory:
    """A context manager that locks the directory, and deletes it on exit unless it holds a run to resume.

    Args:
        output_path: The run's output, after which the directory is named.
        inputs: The data and settings that a resumed run must repeat, by the name that an error gives them.

    Attributes:
        state: A JSON object that survives a kill.
    """

    def __init__(self, output_path: Path, inputs: dict[str, Any]) -> None:
        self.path, self._inputs = output_path.with_suffix(".finetune"), inputs
        self._state_path, self._lock_path = self.path / "finetune_state.json", self.path / "finetune_lock"
        self._lock = FileLock(self._lock_path, timeout=0)
        self.state: dict[str, Any] = {}

    def __enter__(self) -> "WorkDirectory":
        is_own = self._state_path.is_file() or self._lock_path.is_file()
        if self.path.exists() and not is_own and (not self.path.is_dir() or any(self.path.iterdir())):
            raise CODError(f"{self.path} exists and is not from `mmseg-cod finetune`. Move it, or choose another -o.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise CODError(f"Another run is using {self.path}. Wait for it, or choose another -o.") from None
        with suppress(FileNotFoundError, ValueError):
            self.state = json.loads(self._state_path.read_bytes())
        changed = [name for name, value in self._inputs.items() if self.state.get("inputs", {}).get(name) != value]
        if changed and self.has_checkpoint:
            self._lock.release()
            raise CODError(
                f"{self.path} holds an unfinished run with another {' and '.join(changed)}. Repeat its command to "
                "resume it, delete that directory, or choose another -o."
            )
        if not self.has_checkpoint:
            for directory in filter(Path.is_dir, list(self.path.iterdir())):
                shutil.rmtree(directory)
            self.state = {}
            self.update_state(inputs=self._inputs)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._lock.release()
        if error_type is None or not self.has_checkpoint:
            shutil.rmtree(self.path, ignore_errors=True)  # on Windows, the runner's log is still open

    @property
    def has_checkpoint(self) -> bool:
        return any(self.path.glob("iter_*.pth"))

    def update_state(self, **entries: Any) -> None:
        self.state |= entries
        with write_atomically(self._state_path, durable=True) as file:
            file.write(json.dumps(self.state).encode())
