"""Encoders: Res2Net and ResNet with five outputs, and ViTs that run step by step."""
