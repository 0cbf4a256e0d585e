"""Which files ``predict`` reads, and the names of their results. Planned in full before anything is written."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets.readers import count_frames
from mmseg_cod.io.directories import InaccessiblePathError, list_files
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mmseg_cod.io.parallel import map_in_threads
from mmseg_cod.io.provenance import is_unmodified_output
from mmseg_cod.predict.choices import OUTPUT_KINDS

FRAME_STEM = re.compile(r"\d{6}|[1-9]\d{6,}")
# The subdirectory of the output directory for each kind that has image files.
_KIND_DIRECTORIES = {kind: kind for kind in (*OUTPUT_KINDS, "crops", "gallery")} | {"coco": "frames"}


class Job(NamedTuple):
    source: Path
    name: Path  # below each kind's directory, without a suffix
    file: str = ""  # the name in the tables
    frame_count: int = 1  # of an image file; a video's frames are not counted in advance

    @property
    def is_video(self) -> bool:
        return self.source.suffix.lower() in VIDEO_SUFFIXES

    @property
    def has_frames(self) -> bool:
        return self.is_video or self.frame_count > 1

    def select_image_kinds(self, kinds: Iterable[str]) -> list[str]:
        """The ``kinds`` that write image or video files. ``coco`` needs a file for each frame, but not for an image."""
        return [kind for kind in kinds if kind in _KIND_DIRECTORIES and (kind != "coco" or self.has_frames)]

    def is_video_output(self, kind: str) -> bool:
        return self.is_video and kind == "overlay"

    def get_output_path(self, output_directory: Path, kind: str) -> Path:
        """The output file, or the directory of frames. The files of ``crops`` add the object's index to the stem."""
        suffix = ".mp4" if self.is_video_output(kind) else "" if self.has_frames else _get_image_suffix(kind)
        return output_directory / _KIND_DIRECTORIES[kind] / f"{self.name}{suffix}"

    def get_image_path(self, output_directory: Path, kind: str, frame_index: int | None, object_index: int = 0) -> Path:
        """The file that contains the given frame, and for ``crops`` the given object."""
        path = self.get_output_path(output_directory, kind)
        if self.has_frames and not self.is_video_output(kind):
            path /= f"{frame_index or 0:06}{_get_image_suffix(kind)}"
        return path.with_name(f"{path.stem}_{object_index}.png") if kind == "crops" else path


def _get_image_suffix(kind: str) -> str:
    return ".jpg" if kind == "gallery" else ".png"


class ExistingOutputs:
    """Finds the files that a job would replace or delete. Each directory is listed once."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self._names_by_directory: dict[Path, dict[str, list[str]]] = {}

    def list_paths(self, job: Job, kind: str) -> list[Path]:
        path = job.get_image_path(self.output_directory, kind, 0)
        if job.is_video_output(kind) or not (job.has_frames or kind == "crops"):
            return [path] if os.path.lexists(path) else []
        names_by_stem = self._index_directory(path.parent, kind)
        stems = filter(FRAME_STEM.fullmatch, names_by_stem) if job.has_frames else [job.name.name]
        return [path.with_name(name) for stem in stems for name in names_by_stem.get(stem, ())]

    def _index_directory(self, directory: Path, kind: str) -> dict[str, list[str]]:
        """The image files in ``directory``, by the stem of their image or frame."""
        if directory not in self._names_by_directory:
            ending = r"_\d+\.png" if kind == "crops" else re.escape(_get_image_suffix(kind))
            pattern = re.compile(f"(.*){ending}", re.DOTALL)
            names_by_stem = defaultdict(list)
            for name in sorted(os.listdir(directory)) if directory.is_dir() else ():
                if match := pattern.fullmatch(name):
                    names_by_stem[match[1]].append(name)
            self._names_by_directory[directory] = names_by_stem
        return self._names_by_directory[directory]


class Plan(NamedTuple):
    jobs: list[Job]
    skipped_suffixes: Counter[str]  # of the files in input directories that are neither images nor videos
    errors: list[InaccessiblePathError]  # broken links and unreadable directories
    root_depth: int  # the number of path components of the deepest directory that contains all inputs

    def get_table_name(self, path: Path) -> str:
        return Path(*Path(os.path.abspath(path)).parts[self.root_depth :]).as_posix()


def _find_jobs(source: Path, output_directory: Path, plan: Plan) -> Iterator[Job]:
    """Yield the jobs for one input, and record skipped files and errors in ``plan``."""
    if not os.path.isdir(source):
        yield Job(source, Path(source.stem))
        return
    kind_directories = [Path(os.path.realpath(output_directory / name)) for name in _KIND_DIRECTORIES.values()]
    kind_directories = [path for path in kind_directories if not source.resolve().is_relative_to(path)]
    for path in list_files(source, plan.errors.append):
        if path.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            plan.skipped_suffixes[path.suffix.lower()] += 1
        # An earlier run's outputs are not inputs, though `output_directory` may be inside `source`.
        elif not (any(map(path.resolve().is_relative_to, kind_directories)) and is_unmodified_output(path)):
            yield Job(path, path.relative_to(source).with_suffix(""))


def _set_frame_count(job: Job) -> Job:
    if not job.is_video and os.path.isfile(job.source):
        with suppress(Exception):  # running the job reports the error
            return job._replace(frame_count=count_frames(job.source))
    return job


def normalize_name(name: Path) -> str:
    """``name`` as a file system that ignores case and Unicode normalization compares it."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def _find_name_collisions(jobs: Sequence[Job]) -> list[list[int]]:
    """Groups of indices of jobs that have the same name."""
    groups = defaultdict(list)
    for index, job in enumerate(jobs):
        groups[normalize_name(job.name)].append(index)
    return [group for group in groups.values() if len(group) > 1]


def deduplicate_output_names(jobs: list[Job]) -> None:
    """Extend colliding names with the directories in which they differ, then the suffix, then a number."""
    for group in _find_name_collisions(jobs):
        paths = [Path(os.path.abspath(jobs[index].source)) for index in group]
        common_directory = os.path.commonpath(
            [path.parents[len(jobs[index].name.parts) - 1] for index, path in zip(group, paths, strict=True)]
        )
        for index, path in zip(group, paths, strict=True):
            jobs[index] = jobs[index]._replace(name=path.relative_to(common_directory).with_suffix(""))
    for group in _find_name_collisions(jobs):
        for index in group:
            jobs[index] = jobs[index]._replace(name=jobs[index].name.with_name(jobs[index].source.name))
    # The frames of clip.mp4 would collide with the outputs for clip/000001.jpg.
    frame_directories = {normalize_name(job.name.parent) for job in jobs if FRAME_STEM.fullmatch(job.name.name)}
    for index, job in enumerate(jobs):
        if job.has_frames and normalize_name(job.name) in frame_directories:
            jobs[index] = job._replace(name=job.name.with_name(job.source.name))
    while groups := _find_name_collisions(jobs):
        for group in groups:
            for number, index in enumerate(group[1:], 2):
                jobs[index] = jobs[index]._replace(name=Path(f"{jobs[index].name}-{number}"))


def plan_jobs(inputs: Sequence[str | Path], output_directory: Path) -> Plan:
    """Plan one job per image or video. No two share an output."""
    paths = [Path(os.path.abspath(source)) for source in inputs]
    directories = [(path if os.path.isdir(path) else path.parent).parts for path in paths]
    # Unlike os.path.commonpath, this accepts inputs on different Windows drives.
    common_parts = takewhile(lambda parts: len(set(parts)) == 1, zip(*directories, strict=False))
    plan = Plan([], Counter(), [], len(list(common_parts)))
    jobs_by_path: dict[str, Job] = {}
    for source in dict.fromkeys(map(Path, inputs)):
        for job in _find_jobs(source, output_directory, plan):
            jobs_by_path.setdefault(os.path.abspath(job.source), job._replace(file=plan.get_table_name(job.source)))
    if not any(os.path.lexists(path) for path in jobs_by_path):
        details = [*map(str, plan.errors), describe_skipped_files(plan.skipped_suffixes)]
        message = f"Found no image or video at {', '.join(map(str, inputs))}. Check the path."
        raise CODError("\n".join([message, *details]).strip())
    plan.jobs.extend(map_in_threads(_set_frame_count, list(jobs_by_path.values()), "Reading headers"))
    deduplicate_output_names(plan.jobs)
    return plan


def describe_skipped_files(suffix_counts: Counter[str]) -> str:
    """Return one sentence with the count per suffix, or an empty string if no file was skipped."""
    counts = ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in suffix_counts.most_common())
    return counts and f"Skipped files that are neither images nor videos: {counts}."
