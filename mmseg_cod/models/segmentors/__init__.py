"""Whole networks: training, soft maps, stored state and test-time augmentation."""
