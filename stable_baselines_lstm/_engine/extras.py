"""Optional packages."""

import importlib
from typing import Any


def require(module: str, *, extra: str) -> Any:
    """Import an optional module, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name or module}, which is not installed; "
            f'in a clone of stable_baselines_lstm, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
