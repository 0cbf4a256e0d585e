"""The sub-commands of ``mmseg-cod``. Heavy imports wait until a command runs."""
