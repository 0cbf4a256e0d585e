"""Predicting with a trained model: the predictor, its engines, the batch runner and the web UI."""
