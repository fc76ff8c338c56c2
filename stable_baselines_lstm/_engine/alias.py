"""Let `import stable_baselines` mean this package."""

import importlib
import sys
from collections.abc import Hashable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from .unsupported import PACKAGE, missing_modules

_THEIRS = "stable_baselines"
_OURS = PACKAGE


class _Alias(MetaPathFinder, Loader):
    """Gives the very same modules, and no second copy whose classes would be other classes."""

    def find_spec(self, fullname: str, path: Hashable, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname.partition(".")[0] == _THEIRS else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_OURS + module.__name__.removeprefix(_THEIRS))


def install_as_stable_baselines() -> None:
    """From now on, in this process, `import stable_baselines` and all its submodules give this package.

    Upstream's modules that this package lacks then import too, and raise an error when something in them is used.
    """
    present = sys.modules.get(_THEIRS)
    if present is not None and present.__name__ != _OURS:
        raise RuntimeError(f"{present!r} is already imported; call install_as_stable_baselines() before that import")
    missing_modules.tolerated = True
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())


class WorkerName(str):
    """Takes the alias along to a new process, which unpickles its name before it imports the main script."""

    def __reduce__(self) -> tuple[object, ...]:
        return _named_with_alias if missing_modules.tolerated else str, (str(self),)


def _named_with_alias(name: str) -> str:
    install_as_stable_baselines()
    return name
