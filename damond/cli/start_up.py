"""A quick start for the commands that score with a model but train none."""

import gc
import sys
from importlib import import_module

_WANTED_BY_LIGHTGBM = ("sklearn", "pandas")


def import_lightgbm() -> None:
    """Call it before anything else imports LightGBM."""
    # LightGBM loads these if they are installed, which takes longer than all other imports.
    hidden = [name for name in _WANTED_BY_LIGHTGBM if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # What a module holds is never garbage, so no collection needs to visit it.
    gc.disable()
    try:
        import_module("lightgbm")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
