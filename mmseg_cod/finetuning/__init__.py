"""The steps of ``mmseg-cod finetune``, around ``CODRunner``."""
