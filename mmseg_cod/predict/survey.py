"""One run into an output directory: which jobs are finished, what may be replaced, and the final tables."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import (
    check_outputs,
    commit_staged_files,
    create_staging_directory,
    remove_staging_directories,
)
from mmseg_cod.io.parallel import map_in_threads
from mmseg_cod.io.provenance import append_signature
from mmseg_cod.predict.choices import OUTPUT_KINDS, SURVEY_KINDS
from mmseg_cod.predict.csv_tables import encode_csv_tables
from mmseg_cod.predict.fingerprints import Fingerprint, compute_digest, read_status
from mmseg_cod.predict.gallery import encode_gallery
from mmseg_cod.predict.jobs import FRAME_STEM, ExistingOutputs, Job, Plan, normalize_name
from mmseg_cod.predict.journal import Entry, Journal
from mmseg_cod.predict.json_tables import encode_coco, encode_megadetector
from mmseg_cod.predict.records import FileRecord

_TABLE_NAMES = {
    "csv": ("images.csv", "objects.csv"),
    "coco": ("coco.json",),
    "megadetector": ("megadetector.json",),
    "gallery": ("gallery.html",),
}
_OVERWRITE_HINT = "Nothing was written. Choose another -o, or add --overwrite."


def _get_key(job: Job) -> str:
    """The job's key in the journal. Jobs with equal keys have the same output paths."""
    return normalize_name(job.name).replace(os.sep, "/") + ("/" if job.has_frames else "")


def _get_directory_key(key: str) -> str | None:
    """For an image such as clip/000001.jpg, the key of the video whose frames have the same output paths."""
    directory, _, stem = key.rpartition("/")
    return f"{directory}/" if FRAME_STEM.fullmatch(stem) else None


class Survey:
    """The state of a run. The order of calls is::

        skip_finished() to resume -> check_outputs() -> start() -> add_result() per pending job -> write_tables()

    Args:
        overwrite: Whether results for other inputs, or with other settings on resuming, may be replaced.
    """

    def __init__(self, plan: Plan, output_directory: Path, kinds: Sequence[str], overwrite: bool = False) -> None:
        self._plan, self._output_directory, self._kinds, self._overwrite = plan, output_directory, kinds, overwrite
        self._jobs = {_get_key(job): job for job in plan.jobs}
        self._table_paths = [output_directory / name for kind in kinds for name in _TABLE_NAMES.get(kind, ())]
        self._table_digests = {path: compute_digest(path) for path in self._table_paths if path.is_file()}
        self._journal = Journal(output_directory, self._table_digests.values())
        self._records: dict[str, FileRecord] = {}
        self._settings: Mapping[str, Any] = {}
        self.existing_outputs = ExistingOutputs(output_directory)
        entries = self._journal.entries
        keys = [key for key in self._jobs if key in entries]
        matches = map_in_threads(
            lambda key: entries[key].fingerprint.matches_file(self._jobs[key].source), keys, "Comparing inputs"
        )
        self._unchanged_entries = {key: entries[key] for key, is_match in zip(keys, matches, strict=True) if is_match}

    @property
    def pending_jobs(self) -> list[Job]:
        return [job for key, job in self._jobs.items() if key not in self._records]

    @property
    def records(self) -> list[FileRecord]:
        """The record of each finished or failed job."""
        return [self._records[key] for key in self._jobs if key in self._records]

    def skip_finished(self, settings: Mapping[str, Any]) -> None:
        """Reuse each result that has the same input content and ``settings``, and all of the requested outputs."""
        for key, entry in self._unchanged_entries.items():
            job = self._jobs[key]
            if entry.settings == settings and self._has_all_outputs(job, entry):
                self._records[key] = entry.record._replace(file=job.file)
            elif entry.settings and entry.settings != settings and not self._overwrite:
                previous = entry.settings
                name = next(name for name in (*settings, *previous) if settings.get(name) != previous.get(name))
                raise CODError(
                    f"Cannot resume: {name} was {previous.get(name, 'not set')} for the result of {job.source}, "
                    f"and is {settings.get(name, 'not set')} now. "
                    "Repeat the earlier options, or add --overwrite to compute such results again."
                )

    def _has_all_outputs(self, job: Job, entry: Entry) -> bool:
        image_kinds = job.select_image_kinds(self._kinds)
        if any(kind not in entry.kinds for kind in self._kinds if kind in image_kinds or kind == "coco"):
            return False
        paths = {
            job.get_image_path(self._output_directory, kind, frame.frame_index, object_index)
            for kind in image_kinds
            for frame in entry.record.frames
            for object_index in range(len(frame.objects) if kind == "crops" else 1)
        }
        return all(path.is_file() and path.stat().st_size for path in paths)

    def check_outputs(self) -> None:
        """Raise ``CODError`` if the run would replace a file that is not ours, or a result for another input."""
        paths = (
            path
            for job in self.pending_jobs
            for kind in job.select_image_kinds(self._kinds)
            for path in self.existing_outputs.list_paths(job, kind)
            or [job.get_image_path(self._output_directory, kind, 0)]
        )
        check_outputs([*paths, *self._table_paths], "-o", (job.source for job in self._plan.jobs))
        if not self._overwrite:
            self._check_image_inputs()
            self._check_table_inputs()

    def _check_image_inputs(self) -> None:
        entries = self._journal.entries
        directory_keys = set(map(_get_directory_key, entries))
        conflicts = []
        for key, job in self._jobs.items():
            is_journaled = key in entries or key in directory_keys or _get_directory_key(key) in entries
            # An absent input replaces nothing.
            if is_journaled and key not in self._unchanged_entries and job.source.exists():
                kinds = job.select_image_kinds(OUTPUT_KINDS + SURVEY_KINDS)  # also those of any earlier run
                paths = [path for kind in kinds for path in self.existing_outputs.list_paths(job, kind)]
                conflicts += [(path, job) for path in paths[:1]]
        if conflicts:
            path, job = conflicts[0]
            remainder = f" ({len(conflicts)} inputs conflict)" if len(conflicts) > 1 else ""
            raise CODError(
                f"{path} is the result for a different file than {job.source}, or for an earlier version of it"
                f"{remainder}. {_OVERWRITE_HINT}"
            )

    def _check_table_inputs(self) -> None:
        if not self._table_digests:
            return
        # An input's key changes when another input of the same name joins it.
        statuses = {read_status(job.source) for job in self._plan.jobs}
        digests = {entry.fingerprint.digest for entry in self._unchanged_entries.values()}
        for path, table_digest in self._table_digests.items():
            files = [
                entry.record.file
                for entry in self._journal.table_entries[table_digest].values()
                if entry.fingerprint.status not in statuses and entry.fingerprint.digest not in digests
            ]
            if files:
                remainder = f" and {len(files) - 1} more" if len(files) > 1 else ""
                raise CODError(
                    f"{path} has results for files that are changed or are not among these inputs: "
                    f"{files[0]}{remainder}. {_OVERWRITE_HINT}"
                )

    def list_unsaved_tables(self) -> list[Path]:
        """The tables of earlier runs that this run does not update."""
        paths = (self._output_directory / name for names in _TABLE_NAMES.values() for name in names)
        return [path for path in paths if path not in self._table_paths and path.is_file()]

    def start(self, settings: Mapping[str, Any]) -> None:
        """Invalidate the journal entries whose outputs this run can change, and delete stale staging directories."""
        self._settings, jobs = settings, self.pending_jobs
        keys = dict.fromkeys(map(_get_key, jobs))
        overlapping_keys = [key for key in self._journal.entries if _get_directory_key(key) in keys]
        overlapping_keys += filter(None, map(_get_directory_key, keys))
        # An equal input with equal settings reproduces its outputs, so its entry stays valid after an interruption.
        valid_keys = {key for key, entry in self._unchanged_entries.items() if entry.settings == settings}
        self._journal.append_started([*(key for key in keys if key not in valid_keys), *overlapping_keys])
        directory = self._output_directory
        paths = [job.get_output_path(directory, kind) for job in jobs for kind in job.select_image_kinds(self._kinds)]
        remove_staging_directories(paths + self._table_paths)

    def add_result(self, job: Job, record: FileRecord, fingerprint: Fingerprint | None) -> None:
        self._records[_get_key(job)] = record
        if fingerprint:
            self._journal.append_finished(_get_key(job), Entry(fingerprint, self._settings, list(self._kinds), record))

    def write_tables(self, model_name: str, threshold: float) -> None:
        if not self._table_paths:
            return
        keys = [key for key, record in self._records.items() if record.error is None]
        with create_staging_directory(self._table_paths[0]) as directory:
            for name, chunks in self._encode_tables(model_name, threshold):
                with (directory / name).open("wb") as file:
                    file.writelines(chunks)
                append_signature(directory / name)
                self._journal.append_table(compute_digest(directory / name), keys)
            commit_staged_files(directory, self._output_directory)

    def _encode_tables(self, model_name: str, threshold: float) -> Iterator[tuple[str, Iterable[bytes]]]:
        results = [(job, self._records[key]) for key, job in self._jobs.items()]
        for error in self._plan.errors:
            file = self._plan.get_table_name(error.path)
            results.append((Job(error.path, Path(), file), FileRecord(file, error=str(error))))
        if "csv" in self._kinds:
            tables = encode_csv_tables(record for _, record in results)
            yield from ((name, [content]) for name, content in tables.items())
        if "coco" in self._kinds:
            yield "coco.json", encode_coco(results)
        if "megadetector" in self._kinds:
            yield "megadetector.json", encode_megadetector(results, model_name, threshold)
        if "gallery" in self._kinds:
            yield "gallery.html", [encode_gallery(results, self._output_directory)]
