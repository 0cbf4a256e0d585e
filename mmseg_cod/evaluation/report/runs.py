"""Loading score files, and grouping the runs of one method with different seeds."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmseg_cod.evaluation.score_file import Result, read_results
from mmseg_cod.io.errors import CODError

_SEED_PATTERN = re.compile(r"[-_/. ]*(?<![a-z])seed[-_= ]?\d+", re.IGNORECASE)


def load_runs(paths: Sequence[Path], names: Sequence[str] | None) -> list[list[Result]]:
    """Return the runs of each method on each dataset. Each has the further keys ``run_name`` and ``path``.

    ``names`` renames each file's method, and files with equal names are runs of one method. Without ``names``, so
    are methods whose names differ only in a seed number, such as ``net_seed0`` and ``net_seed1``.
    """
    if names and len(names) != len(paths):
        raise CODError(f"--name needs {len(paths)} name(s), one for each score file.")
    files = [read_results(path) for path in paths]
    merged_names = _merge_seed_names([_qualify_run_name(result) for results in files for result in results])
    runs: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for index, (path, results) in enumerate(zip(paths, files, strict=True)):
        if names and len({result["method"] for result in results}) > 1:
            raise CODError(f"{path} contains several methods. Name them with `mmseg-cod score --name`.")
        for result in results:
            run_name, dataset = result["method"], result["dataset"]
            method = names[index] if names else merged_names[_qualify_run_name(result)]
            for other in runs[method, dataset]:
                if not names and other["run_name"] == run_name:
                    raise CODError(
                        f"{other['path']} and {path} both score {run_name} on {dataset}. Name each file's method with "
                        "--name: different names for different methods, and the same name for seeds of one method."
                    )
                if other["path"].resolve() == path.resolve() and other["run_name"] == run_name:
                    raise CODError(f"{path} is given twice for {method}. Pass each run once.")
            runs[method, dataset].append({**result, "method": method, "run_name": run_name, "path": path})
    return list(runs.values())


def index_methods_by_name(run_groups: Sequence[Sequence[Result]]) -> dict[str, str]:
    """Map each method's name to itself, and each run's name to its method unless several methods have such a run."""
    pairs = dict.fromkeys((run["run_name"], run["method"]) for runs in run_groups for run in runs)
    method_counts = Counter(name for name, _ in pairs)
    methods_by_name = {name: method for name, method in pairs if method_counts[name] == 1}
    return methods_by_name | {method: method for _, method in pairs}


def _qualify_run_name(result: Result) -> str:
    """Prefix a name such as ``seed0`` with its parent directory, as in ``ours/seed0``, if it is a directory of maps."""
    name: str = result["method"]
    if _SEED_PATTERN.fullmatch(name):
        map_directory = Path(result["folders"].get("pred", ""))
        for directory in (map_directory, map_directory.parent):
            if directory.name == name:
                return f"{directory.parent.name}/{name}"
    return name


def _merge_seed_names(names: Sequence[str]) -> dict[str, str]:
    """Map each name to its method's name, which lacks the seed number if several names differ only in that."""
    names_by_pattern = defaultdict(set)
    for name in names:
        names_by_pattern[_SEED_PATTERN.sub(lambda match: re.sub(r"\d+", "*", match[0]), name)].add(name)
    merged_names = {name: name for name in names}
    for pattern, members in names_by_pattern.items():
        if len(members) > 1:
            stem = _SEED_PATTERN.sub("", min(members)).strip("-_/. ")
            merged_names |= dict.fromkeys(members, stem if stem and stem not in merged_names.values() else pattern)
    return merged_names
