"""The baseline of scoring.py: PySODMetrics' five measures in the loop that COD papers use.

Usage: python benchmarks/pysodmetrics_loop.py PRED_DIR GT_DIR OUT.json
"""

import json
import sys
import warnings
from pathlib import Path

import cv2
import py_sod_metrics as sod


def main(pred_dir: Path, gt_dir: Path, out: Path) -> None:
    warnings.filterwarnings("ignore", "This class will be removed")
    s, wf, mae, e, f = sod.Smeasure(), sod.WeightedFmeasure(), sod.MAE(), sod.Emeasure(), sod.Fmeasure()
    masks = sorted(gt_dir.glob("*.png"))
    for mask in masks:
        pred, gt = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in (pred_dir / mask.name, mask))
        for measure in (s, wf, mae, e, f):
            measure.step(pred, gt)
    columns = {"S": s.sms, "wF": wf.weighted_fms, "MAE": mae.maes, "adpE": e.adaptive_ems, "adpF": f.adaptive_fms}
    for letter, curves in (("E", e.changeable_ems), ("F", f.changeable_fms)):
        columns[f"mean{letter}"] = [curve.mean() for curve in curves]
        columns[f"max{letter}"] = [curve.max() for curve in curves]
    rows = {mask.stem: {key: float(values[i]) for key, values in columns.items()} for i, mask in enumerate(masks)}
    out.write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
