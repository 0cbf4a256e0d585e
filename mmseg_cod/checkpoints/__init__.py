"""The checkpoint format: safe loading and saving, pretrained weights, conversion and the bundled models."""
