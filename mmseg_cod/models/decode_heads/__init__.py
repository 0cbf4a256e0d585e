"""Decode heads: HFAD, the partial decoder and UperNet."""
