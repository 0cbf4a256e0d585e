"""``mmseg-cod predict``"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from mmseg_cod import __version__
from mmseg_cod.cli.model_arguments import add_predictor_arguments, build_predictor, require_engine
from mmseg_cod.cli.options import parse_positive_int
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.text import escape_unprintable
from mmseg_cod.predict.choices import OUTPUT_KINDS, SURVEY_KINDS

if TYPE_CHECKING:
    from mmseg_cod.predict.records import FileRecord

# Every other argument is a setting, which must be equal for --resume to reuse a result.
_ARGUMENTS_WITHOUT_EFFECT_ON_RESULTS = frozenset(
    {"inputs", "out", "save", "resume", "overwrite", "batch_size", "device", "engine", "encoder", "imports", "run"}
)


def _parse_seconds(text: str) -> Fraction:
    """Parse exactly, because 0.3 // 0.1 is 2 in floating point."""
    with suppress(ValueError):
        if float(text) > 0:
            return Fraction(str(float(text)))
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, videos, or directories of them")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="DIR", help="results go to DIR/KIND/NAME.png")
    parser.add_argument(
        "--save",
        nargs="+",
        choices=OUTPUT_KINDS + SURVEY_KINDS,
        default=["map"],
        metavar="KIND",
        help="any of %(choices)s (default: map)",
    )
    parser.add_argument(
        "--frame-interval", type=_parse_seconds, metavar="SECONDS", help="sample videos (default: every frame)"
    )
    parser.add_argument("--resume", action="store_true", help="skip the inputs that an earlier run into DIR finished")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace results in DIR that belong to different or changed inputs"
    )
    add_predictor_arguments(parser)
    parser.add_argument(
        "--batch-size", type=parse_positive_int, metavar="N", help="images per batch (default: 8 on a GPU, otherwise 1)"
    )


def _build_settings(args: argparse.Namespace) -> dict[str, Any]:
    from mmseg_cod.checkpoints.bundled import resolve_model_path
    from mmseg_cod.predict.fingerprints import compute_digest

    settings = {
        f"--{name.replace('_', '-')}": float(value) if isinstance(value, Fraction) else value
        for name, value in vars(args).items()
        if name not in _ARGUMENTS_WITHOUT_EFFECT_ON_RESULTS and value is not None
    }
    model_digest = compute_digest(resolve_model_path(args.model))
    return settings | {"--model": f"a file with SHA-256 {model_digest[:12]}", "the version": __version__}


def _describe_results(records: Sequence["FileRecord"], output_directory: Path) -> str:
    frames = [frame for record in records for frame in record.frames]
    saved_count = sum(record.error is None for record in records)
    object_count = sum(len(frame.objects) for frame in frames)
    frame_count = sum(frame.frame_index is not None for frame in frames)
    unit = "images" if not frame_count else "frames" if frame_count == len(frames) else "images and frames"
    directory = escape_unprintable(str(output_directory))
    return (
        f"Saved the results of {saved_count} of {len(records)} files under {directory}\n"
        f"Found {object_count} object{'s' * (object_count != 1)} in {sum(bool(frame.objects) for frame in frames)} "
        f"of {len(frames)} {unit.removesuffix('s') if len(frames) == 1 else unit}"
    )


def run(args: argparse.Namespace) -> int:
    require_engine()
    if "attention" in args.save:
        if args.engine == "openvino" or Path(args.model).suffix == ".onnx":
            raise CODError("--save attention needs the torch engine. Use a checkpoint or a bundled model with it.")
        args.engine = "torch"
    from tqdm import tqdm

    from mmseg_cod.predict.jobs import describe_skipped_files, plan_jobs
    from mmseg_cod.predict.survey import Survey

    tqdm.set_lock(RLock())  # its default multiprocessing lock starts a second interpreter
    kinds = list(dict.fromkeys(args.save))
    plan = plan_jobs(args.inputs, args.out)
    survey = Survey(plan, args.out, kinds, args.overwrite)
    settings = _build_settings(args) if args.resume else None
    if settings:
        survey.skip_finished(settings)
    survey.check_outputs()
    jobs = survey.pending_jobs
    if plan.skipped_suffixes:
        print(f"note: {escape_unprintable(describe_skipped_files(plan.skipped_suffixes))}", file=sys.stderr)
    if args.resume:
        print(f"note: {len(plan.jobs) - len(jobs)} of {len(plan.jobs)} files are already finished.", file=sys.stderr)
    predictor = build_predictor(args, args.batch_size)
    from mmseg_cod.predict.batch import run_jobs

    survey.start(settings or _build_settings(args))
    try:
        with closing(run_jobs(predictor, jobs, survey.existing_outputs, kinds, args.frame_interval)) as results:
            for job, result in zip(jobs, results, strict=True):
                survey.add_result(job, *result)
        survey.write_tables(Path(args.model).name, predictor.threshold)
    except KeyboardInterrupt:
        print("note: Interrupted. Repeat the command with --resume to continue.", file=sys.stderr)
        raise
    finally:
        errors = [*map(str, plan.errors), *(record.error for record in survey.records if record.error is not None)]
        for error in errors:
            print(f"error: {escape_unprintable(error)}", file=sys.stderr)
    if jobs and (paths := survey.list_unsaved_tables()):
        names = ", ".join(path.name for path in paths)
        print(f"note: Not updated, because --save omits them: {names}.", file=sys.stderr)
    print(_describe_results(survey.records, args.out))
    return 1 if errors else 0
