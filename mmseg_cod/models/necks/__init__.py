"""Necks: CFC for FSANet; the frequency-guided adapter and its baseline for FGSA-Net."""
