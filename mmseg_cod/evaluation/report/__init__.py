"""The outputs of `mmseg-cod report`: tables, curves, confidence intervals and an HTML page."""
