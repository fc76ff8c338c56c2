"""How a setting is declared: its type and range in an annotation, and all the rest in one call of `setting`."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_type_hints

from msgspec import Meta

from .. import checks

Value = TypeVar("Value")

Count = Annotated[int, Meta(ge=1)]
CountOrZero = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Folder = (
    Annotated[str, Meta(description="a folder's path")] | Annotated[os.PathLike, Meta(description="a folder's path")]
)

if TYPE_CHECKING:  # users may give a schedule, and an algorithm always reads a number: see `Config.at`
    Schedule = Any
else:
    Schedule = Annotated[Callable, Meta(description="a function of the remaining share of training")]


@dataclass(frozen=True)
class LogRange:
    """The values from `low` to `high`, which `tune` searches on a logarithmic scale."""

    low: float
    high: float


LEARNING_RATES = LogRange(1e-4, 1e-2)
ENTROPY_WEIGHTS = LogRange(1e-5, 0.1)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """All that is known of one setting. `setting` explains the fields."""

    name: str = ""
    annotation: object = object
    default: object = None
    help: str = ""
    search: LogRange | Sequence[object] | None = None
    scaled_by: str | None = None
    is_saved: bool = True
    is_flag: bool = True
    differs_by_rank: bool = False

    @property
    def kinds(self) -> set[object]:
        """The classes that its annotation allows, such as {int, NoneType}."""
        return {option.kind for option in checks.alternatives(self.annotation)}


def setting(
    default: Value,
    help: str = "",
    *,
    search: LogRange | Sequence[object] | None = None,
    scaled_by: str | None = None,
    is_saved: bool = True,
    is_flag: bool = True,
    differs_by_rank: bool = False,
) -> Value:
    """Declare a field of a config. The constructor, its checks, the saved file, the flags and the reference follow.

    A subclass that only changes an inherited default assigns the plain value.

    Args:
        default: The value if none is given.
        help: What it means. By default, what the base class says.
        search: What `tune` tries: a list of choices, or a `LogRange`.
        scaled_by: Another setting that names a schedule, such as "linear", which then scales this one.
        is_saved: False for what belongs to the running job, such as a communicator.
        is_flag: False for what a command line cannot give.
        differs_by_rank: Ranks of one job may have different values.
    """
    declared = Setting(
        help=help,
        search=search,
        scaled_by=scaled_by,
        is_saved=is_saved,
        is_flag=is_flag,
        differs_by_rank=differs_by_rank,
    )
    return field(default=default, metadata={"setting": declared})


@cache
def settings_of(config_class: type) -> dict[str, Setting]:
    """Those of a dataclass, by name, with the inherited ones first."""
    base = config_class.__mro__[1]
    found = {} if base is object else dict(settings_of(base))
    annotations = get_type_hints(config_class, include_extras=True)
    own = inspect.get_annotations(config_class)
    for one in fields(config_class):
        if one.name in own:
            inherited = found.get(one.name, Setting())
            declared = one.metadata.get("setting", inherited)
            found[one.name] = replace(
                declared,
                name=one.name,
                annotation=annotations[one.name],
                default=one.default,
                help=declared.help or inherited.help,
            )
    return found
