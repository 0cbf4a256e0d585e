"""Importing this module adds every component to ``mmseg.registry``. Name it in ``custom_imports``."""

from mmseg_cod.io.errors import require_stack

require_stack()

from mmseg_cod import models  # noqa: E402, F401
from mmseg_cod.datasets import augmentation, cod_dataset, transforms  # noqa: E402, F401
from mmseg_cod.engine import (  # noqa: E402, F401
    checkpoint_hook,
    eval_loops,
    optimizers,
    output_check_hook,
    overlay_hook,
    runner,
    train_loop,
)
from mmseg_cod.evaluation import metric  # noqa: E402, F401
