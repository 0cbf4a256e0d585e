"""Measures, scores and reports. This file has no imports, so scoring starts without torch."""
