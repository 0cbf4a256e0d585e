"""The sequence of a fine-tuning run: prepare the data, score, train, calibrate, score again, and write the winner."""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from mmseg.registry import RUNNERS
from torch import Tensor

from mmseg_cod.calibration.checkpoint import publish_calibrated_model
from mmseg_cod.calibration.step import calibrate_model
from mmseg_cod.checkpoints.bundled import resolve_model_path
from mmseg_cod.checkpoints.conversion import publish_checkpoint
from mmseg_cod.checkpoints.loading import build_model, read_stored_config, set_encoder_sources
from mmseg_cod.checkpoints.pretrained import is_remote
from mmseg_cod.checkpoints.stored_state import build_stored_state, read_record
from mmseg_cod.checkpoints.tensor_files import read_tensor_file
from mmseg_cod.datasets.cod_dataset import CODDataset
from mmseg_cod.finetuning.comparison import Scores, is_improvement, score_samples
from mmseg_cod.finetuning.config import build_config, compute_step_count
from mmseg_cod.finetuning.data import DataSummary, SourceData, build_dataset_config
from mmseg_cod.finetuning.schedule import DeadlineScheduleHook, describe_step_count
from mmseg_cod.finetuning.work_directory import WorkDirectory
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import Size
from mmseg_cod.io.outputs import remove_staging_directories, stage_output
from mmseg_cod.models.presence import PresenceHead
from mmseg_cod.predict.predictor import Predictor

# Fractions of the time limit. Scoring runs twice.
_SCORING_FRACTION = 0.07
_CALIBRATION_FRACTION = 0.3
_CHECKPOINT_FRACTION = 0.05
_CALIBRATION_SCENES_PER_SAMPLE = 4
_CALIBRATION_COUNT_RANGE = (6, 300)  # training samples
_MIN_SCORING_COUNT = 8  # samples with an object: the whole validation split of 40 images
_EXTRA_VIEW_FACTOR = 2  # views per scene, if the trained model finds a candidate in each
_SAFETY_FACTOR = 1.15  # on the estimated duration of the steps after training


@dataclass(frozen=True)
class FinetuneOptions:
    """``dataset_options`` are arguments of ``CODDataset``. ``start_time`` is a value of ``time.monotonic()``."""

    data_root: Path
    output_path: Path
    model: str
    max_minutes: float
    max_steps: int | None = None
    encoder: str | None = None
    dataset_options: dict[str, Any] = field(default_factory=dict)
    start_time: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class FinetuneResult:
    """``encoder`` is the local file that loading the output requires, if any."""

    data: DataSummary
    before: Scores
    after: Scores
    step_count: int
    encoder: str | None

    @property
    def is_improvement(self) -> bool:
        return is_improvement(self.before, self.after)


def _get_input_size(predictor: Predictor, default: Size = (512, 512)) -> Size:
    settings = predictor.settings
    if settings.views.crop_size or settings.resizing is None:
        return settings.views.crop_size or default
    return (min(settings.resizing.size),) * 2 if settings.resizing.keep_ratio else settings.resizing.size


def _measure_scene_seconds(predictor: Predictor, samples: Sequence[dict[str, Any]]) -> float:
    """The mean time per scene without extra views, which the calibration does not run. This disables them."""
    predictor.extra_views, start_time = False, time.monotonic()
    scene_count = score_samples(predictor, samples).scene_count
    return (time.monotonic() - start_time) / scene_count


class FinetuneRun:
    """``report`` receives a line of text for the user at each stage."""

    def __init__(self, options: FinetuneOptions, report: Callable[[str], None]) -> None:
        self.options, self.report = options, report
        self.seconds = 60 * options.max_minutes
        self.model_path = resolve_model_path(options.model)
        self.checkpoint = checkpoint = read_tensor_file(self.model_path)
        # A published file has no local paths, so every Predictor receives the encoder's file explicitly.
        sources = [entry["source"] for entry in read_record(checkpoint["state_dict"])["omitted"].values()]
        self.encoder = options.encoder or next((source for source in sources if source and not is_remote(source)), None)
        self.stored_cfg = read_stored_config(checkpoint, options.model)
        model_cfg = self.stored_cfg["model"]
        set_encoder_sources(model_cfg, checkpoint["state_dict"], options.encoder)
        if (
            model_cfg["type"] not in ("CODSegmentor", "EncoderDecoder")
            or model_cfg["decode_head"].get("out_channels") != 1
        ):
            raise CODError(
                f"{options.model} is not an EncoderDecoder with one logit (out_channels=1), which the calibration "
                "requires. Train it with its own config and load_from instead."
            )
        model_cfg["type"] = "CODSegmentor"

    def run(self) -> FinetuneResult:
        with DefaultScope.overwrite_default_scope("mmseg"):
            source = SourceData(self.options.data_root, self.options.dataset_options)
            inputs = {
                "dataset": source.compute_fingerprint(),
                "--model": hashlib.sha256(self.model_path.read_bytes()).hexdigest(),
                "--max-steps": self.options.max_steps,
            }
            with WorkDirectory(self.options.output_path, inputs) as self.work:
                self.data_root = self.work.path / ".data"  # hidden, so that a data root containing -o ignores it
                if self.work.has_checkpoint:
                    self.report(f"Resuming the run in {self.work.path}.")
                else:
                    self._prepare_run(source)
                state, step_count = self._train_model()
                self.report(
                    f"{describe_step_count(step_count, self.work.state['step_count'])} Calibrating and scoring."
                )
                before, after = self._write_better_model(self._write_calibrated_model(state))
                summary = DataSummary(**self.work.state["data"])
        return FinetuneResult(summary, before, after, step_count, self.encoder)

    def _write_better_model(self, candidate_path: Path) -> tuple[Scores, Scores]:
        """Return the scores of the starting model and of the candidate, on the same samples."""
        before = Scores(**self.work.state["before"])
        after = score_samples(self._load_predictor(candidate_path), self._list_val_samples()[: before.sample_count])
        remove_staging_directories([self.options.output_path])
        with stage_output(self.options.output_path) as staged_path:
            if is_improvement(before, after):
                shutil.copyfile(candidate_path, staged_path)
            else:
                publish_checkpoint(str(self.model_path), str(staged_path))
        return before, after

    def _build_dataset(self, split: Any, count: int | None = None) -> CODDataset:
        indices = None if count is None else list(range(count))
        return CODDataset(**build_dataset_config(self.data_root, split), indices=indices)

    def _list_val_samples(self) -> Sequence[dict[str, Any]]:
        dataset = self._build_dataset("val")
        return [dataset.get_data_info(index) for index in range(len(dataset))]

    def _load_predictor(self, path: Path) -> Predictor:
        return Predictor(path, encoder=self.encoder, engine="torch")

    def _prepare_run(self, source: SourceData) -> None:
        """Write the data, score the starting model, and derive from its speed how much time follows training."""
        summary = source.write_data_root(self.data_root)
        for split, label in (("train", "Training"), ("val", "Validation")):
            self.report("{}: {} images with an object and {} without.".format(label, *summary.counts[split]))
        for note in summary.notes:
            self.report(f"note: {note}")
        load_start = time.monotonic()
        predictor = self._load_predictor(self.model_path)
        scoring_start = time.monotonic()
        deadline = scoring_start + _SCORING_FRACTION * self.seconds
        before = score_samples(predictor, samples := self._list_val_samples(), deadline, _MIN_SCORING_COUNT)
        scoring_seconds = time.monotonic() - scoring_start
        scene_seconds = scoring_seconds / before.scene_count
        if predictor.extra_views:
            scene_seconds = min(scene_seconds, _measure_scene_seconds(predictor, samples[:2]))
            scoring_seconds = max(scoring_seconds, _EXTRA_VIEW_FACTOR * scene_seconds * before.scene_count)
        sample_seconds = _CALIBRATION_SCENES_PER_SAMPLE * scene_seconds
        affordable_count = int(min(_CALIBRATION_FRACTION * self.seconds / sample_seconds, 1e6)) - before.sample_count
        minimum, maximum = _CALIBRATION_COUNT_RANGE
        train_count = len(self._build_dataset("train"))
        calibration_count = min(max(affordable_count, minimum), maximum, train_count)
        calibration_seconds = sample_seconds * (calibration_count + before.sample_count)
        final_seconds = 2 * (scoring_start - load_start) + calibration_seconds + scoring_seconds
        self.work.update_state(
            data=asdict(summary),
            before=asdict(before),
            input_size=_get_input_size(predictor),
            step_count=self.options.max_steps or compute_step_count(train_count),
            calibration_count=calibration_count,
            final_seconds=_SAFETY_FACTOR * final_seconds,
        )
        self.report(f"Training {self.options.model}. If it is interrupted, repeat the command to resume.")

    def _train_model(self) -> tuple[dict[str, Tensor], int]:
        """Return the stored state of the trained model, and the number of steps."""
        state = self.work.state
        cfg = build_config(
            self.stored_cfg["model"], state["input_size"], self.data_root, self.work.path, get_device() == "cpu"
        )
        cfg.load_from = str(self.model_path)
        cfg.train_cfg = {"type": "ResumableTrainLoop", "max_iters": state["step_count"]}
        cfg.default_hooks.checkpoint.minutes = self.options.max_minutes * _CHECKPOINT_FRACTION
        runner = RUNNERS.build(cfg)
        runner.register_hook(DeadlineScheduleHook(self.options.start_time + self.seconds - state["final_seconds"]))
        runner.train()
        return build_stored_state(runner.bare_model), runner.iter

    def _write_calibrated_model(self, state: dict[str, Tensor]) -> Path:
        model: Any = build_model(self.stored_cfg["model"], state, self.options.model).to(get_device())
        # Training dropped the starting model's presence head, which is the prior of the new one.
        model.presence_head = PresenceHead.from_state(self.checkpoint["state_dict"], "", torch.device(get_device()))
        train = self._build_dataset("train", self.work.state["calibration_count"])
        val = self._build_dataset("val", self.work.state["before"]["sample_count"])
        result = calibrate_model(model, self.stored_cfg["test_pipeline"], train, val)
        result.config_changes["model.type"] = "CODSegmentor"
        (candidate_path := self.work.path / "candidate.safetensors").unlink(missing_ok=True)
        publish_calibrated_model(model, result, self.checkpoint, self.options.model, candidate_path)
        return candidate_path
