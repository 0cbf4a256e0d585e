"""The loss of both papers."""
