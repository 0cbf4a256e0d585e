"""The public benchmarks: their names and pair counts."""

import re
from collections.abc import Iterable

TEST_COUNTS = {
    "CAMO": 250,
    "CHAMELEON": 76,
    "COD10K": 2026,
    "NC4K": 4121,
    "DUTS-TE": 5019,
    "ECSSD": 1000,
    "HKU-IS": 4447,
    "DUT-OMRON": 5168,
    "PASCAL-S": 850,
    "Kvasir": 100,
    "CVC-ClinicDB": 62,
    "CVC-ColonDB": 380,
    "CVC-300": 60,
    "ETIS-LaribPolypDB": 196,
}
TRAIN_COUNTS = {"CAMO": 1000, "COD10K": 3040, "DUTS-TR": 10553}
CHAMELEON_WARNING = (
    "Over 30 of CHAMELEON's 76 images are in just a third of the usual training set of CAMO and COD10K, "
    "so a CHAMELEON score overstates the accuracy of a model that was trained on that set."
)
"""Printed with every CHAMELEON score."""

_FILE_PREFIXES = {"camourflage_": "CAMO", "COD10K-": "COD10K"}


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.casefold())


_BENCHMARKS_BY_ALIAS = {_normalize_name(name): name for name in (*TEST_COUNTS, *TRAIN_COUNTS)} | {
    "etis": "ETIS-LaribPolypDB",
    "dutomronimage": "DUT-OMRON",
}


def identify_benchmark_by_directory(name: str) -> str | None:
    """Return the benchmark that a directory is named after, as in ``COD10K-v3``, ``camo_test`` or ``TE-NC4K``."""
    normalized_name = _normalize_name(name)
    base_name = re.sub(r"^t[er]|(v\d.*|(test|train)(ing)?(dataset|set)?)$", "", normalized_name)
    return _BENCHMARKS_BY_ALIAS.get(normalized_name) or _BENCHMARKS_BY_ALIAS.get(base_name)


def identify_benchmark_by_files(names: Iterable[str]) -> str | None:
    """Return the benchmark whose file name prefix all of ``names`` have, or None."""
    stems = [name.rpartition("/")[2] for name in names]
    for prefix, benchmark in _FILE_PREFIXES.items():
        if stems and all(stem.startswith(prefix) for stem in stems):
            return benchmark
    return None


def get_benchmark_sort_key(name: str) -> tuple[int, str]:
    """Sort key: the known benchmarks as papers order them, then the rest by name."""
    return [*TEST_COUNTS, name].index(name), name


def is_outside_protocol(name: str) -> bool:
    """Whether this is one of COD10K's images without a camouflaged object, which the protocol excludes."""
    return name.rpartition("/")[2].startswith("COD10K-NonCAM-")


def parse_super_class(name: str) -> str | None:
    """The super-class in a name such as ``COD10K-CAM-1-Aquatic-7-Flounder-247``."""
    match = re.match(r"COD10K-CAM-\d+-([A-Za-z]+)-", name.rpartition("/")[2])
    return match[1] if match else None
