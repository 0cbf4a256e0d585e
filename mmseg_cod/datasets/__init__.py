"""Dataset discovery, readers and transforms. This file has no imports, so the readers load without torch."""
