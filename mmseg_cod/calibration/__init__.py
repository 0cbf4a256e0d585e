"""Fitting the presence head and the calibration of a trained model."""
