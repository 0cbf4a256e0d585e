"""The cost of each method, from the files that `mmseg-cod profile --json` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from mmseg_cod.io.errors import CODError

_MAX_BYTES = 10**6
_Amount = Annotated[float, msgspec.Meta(ge=0)]

COST_COLUMNS = {
    "parameter_count": ("Params (M)", 10**6),
    "trainable_parameter_count": ("Trainable (M)", 10**6),
    "gmacs": ("GMACs", 1),
    "images_per_second": ("Images/s", 1),
    "peak_memory_mb": ("Memory (MB)", 1),
}
"""Each numeric key of a profile -> its column title, and the unit of that column."""


class Cost(msgspec.Struct):
    parameter_count: Annotated[int, msgspec.Meta(ge=0)]
    trainable_parameter_count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    gmacs: _Amount | None = None
    images_per_second: _Amount | None = None
    peak_memory_mb: _Amount | None = None
    name: str = ""
    input_size: list[int] | None = None
    batch_size: int | None = None
    device: str | None = None
    thread_count: int | None = None
    precision: str | None = None

    def describe_conditions(self) -> str:
        """Describe the settings of the measurement, such as ``512 x 512 input; batch size 1; cpu``."""
        parts = [
            self.input_size and f"{' x '.join(map(str, self.input_size))} input",
            self.batch_size and f"batch size {self.batch_size}",
            self.device,
            self.device == "cpu" and self.thread_count and f"{self.thread_count} thread(s)",
            self.precision,
        ]
        return "; ".join(part for part in parts if isinstance(part, str))


def load_costs(arguments: Sequence[str], methods_by_name: Mapping[str, str]) -> dict[str, Cost]:
    """Read each ``FILE`` or ``METHOD=FILE``. ``methods_by_name`` maps each method's or run's name to the method."""
    costs = {}
    for argument in arguments:
        name = max((name for name in methods_by_name if argument.startswith(f"{name}=")), key=len, default=None)
        path = Path(argument if name is None else argument.removeprefix(f"{name}=")).expanduser()
        hint = f"Pass --profile METHOD=FILE with one of: {', '.join(dict.fromkeys(methods_by_name.values()))}."
        if name is None and "=" in argument and not path.exists():
            raise CODError(f"--profile {argument} names neither a file nor a method. {hint}")
        cost = _read_cost(path)
        if (method := methods_by_name.get(cost.name if name is None else name)) is None:
            raise CODError(f"{path} profiles {cost.name!r}, which is not a method of the score files. {hint}")
        if method in costs:
            raise CODError(f"{path} is the second profile of {method}. Pass one for each method.")
        costs[method] = cost
    return costs


def _read_cost(path: Path) -> Cost:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES)
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=Cost)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CODError(f"{path} is not a profile ({error}). Write it with `mmseg-cod profile --json`.") from None
