"""Giving one module new behaviour without renaming its weights.

Wrappers rename state keys, and a compiled model can silently skip hooks. So the module's class is
swapped for a subclass with our mixins in front of the original.
"""

from functools import cache
from typing import Any, ClassVar, NoReturn, SupportsIndex, TypeVar

from torch import nn

from twofold.errors import InputError


class Mixin(nn.Module):
    """Base of the behaviours that `extend_` adds."""

    depth: ClassVar[int]
    """Of several mixins on one module, that of least depth runs outermost."""
    extended_bases: ClassVar[tuple[type, ...]]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The subclass cannot be imported by name, so a pickle holds its bases.
        return _blank, (self.extended_bases,), self.__getstate__()

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise InputError(
            "nn.DataParallel's threads would share one step's mix and decisions; "
            "use DistributedDataParallel"
        )


Added = TypeVar("Added", bound=Mixin)


def extend_(module: nn.Module, mixin: type[Added]) -> Added:
    """Add a mixin to this one module, and return the module."""
    bases: tuple[Any, ...] = module.extended_bases if isinstance(module, Mixin) else (type(module),)
    mixins: list[Any] = sorted([mixin, *bases[:-1]], key=lambda added: added.depth)
    module.__class__ = _subclass((*mixins, bases[-1]))
    assert isinstance(module, mixin)
    return module


@cache
def _subclass(bases: tuple[type, ...]) -> type[Any]:
    return type("".join(base.__name__ for base in bases), bases, {"extended_bases": bases})


def _blank(bases: tuple[type, ...]) -> object:
    return object.__new__(_subclass(bases))
