"""Extensions of the MMEngine runner: loops, hooks, data loading and optimizer groups."""
