"""Checking the output paths of a test run before its first prediction."""

from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_cod.engine.overlay_hook import CODOverlayHook
from mmseg_cod.evaluation.metric import SCORE_FILE_NAME, CODMetric, get_sample_path
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.outputs import check_outputs


@HOOKS.register_module()
class OutputCheckHook(Hook):
    """Stop a test run if ``--out`` or ``--show-dir`` is not writable, or would replace a user's file."""

    def before_test(self, runner: Runner) -> None:
        metrics = [metric for metric in runner.test_evaluator.metrics if isinstance(metric, CODMetric)]
        outputs = [("--out", metric.output_dir) for metric in metrics if metric.output_dir is not None]
        for hook in (hook for hook in runner.hooks if isinstance(hook, CODOverlayHook) and hook.draw):
            overlay_directory = hook.get_output_directory(runner)
            if any(directory.resolve() == overlay_directory.resolve() for _, directory in outputs):
                raise CODError(f"--out and --show-dir are both {overlay_directory}. Give each its own directory.")
            outputs.append(("--show-dir", overlay_directory))
        for option, directory in outputs:
            dataset = runner.test_dataloader.dataset
            samples = [dataset.get_data_info(index) for index in range(len(dataset))]
            paths = [get_sample_path(directory, sample) for sample in samples]
            if option == "--out":
                paths.append(directory / SCORE_FILE_NAME)
            inputs = (Path(sample[key]) for sample in samples for key in ("img_path", "seg_map_path") if key in sample)
            check_outputs(paths, option, inputs)
