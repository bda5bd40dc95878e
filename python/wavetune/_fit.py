"""Tables from recordings, and their scores on recordings."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING

from wavetune import _core
from wavetune._device import Device, as_device
from wavetune._family import Family, as_family
from wavetune._options import FitOptions, read_options
from wavetune._selector import Score, Selector

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | PathLike[str]


def _listed(paths: Path | Iterable[Path]) -> list[Path]:
    return [paths] if isinstance(paths, str | PathLike) else list(paths)


def fit(
    recordings: Path | Iterable[Path],
    family: Family | str,
    device: Device | str,
    *,
    given: str | Iterable[str] = (),
    **options: Unpack[FitOptions],
) -> Selector:
    """Fits a table to CSV files of timings that were taken on `device`, such as "h100".

    `given` names columns that are part of the problem and not chosen; see `Selector.given`.
    """
    family = as_family(family)
    settings = read_options(family, options, FitOptions)
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    return Selector(_core.fit(_listed(recordings), family, as_device(device), settings, names))


def evaluate(selector: Selector, recordings: Path | Iterable[Path]) -> Score:
    """How far the picks are from the best config of each recorded shape."""
    return _core.evaluate(selector, _listed(recordings))
