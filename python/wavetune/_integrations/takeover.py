"""From a model's layers to one report, and then to the switch of those that were taken over."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from wavetune._integrations.report import Report
from wavetune._integrations.traffic import Sizes


@dataclass(frozen=True)
class Left:
    """A layer that keeps the engine's kernel."""

    name: str
    reason: str


@dataclass(frozen=True)
class Taken:
    name: str
    #: Makes the layer call the op from now on.
    switch: Callable[[], object]
    sizes: Sizes


Layers = Iterable[Taken | Left]


def take_over(
    host: str, layers_by_op: Mapping[str, Layers], log: logging.Logger, notes: Iterable[str] = ()
) -> list[Taken]:
    """Returns the layers that were switched. If strict mode raises Error, none was."""
    report, taken = Report(host), []
    for op, layers in layers_by_op.items():
        for layer in layers:
            if isinstance(layer, Taken):
                report.add(op, layer.name)
                taken.append(layer)
            else:
                report.add(op, layer.name, layer.reason)
    report.notes += notes
    report.publish(log.warning if report.left else log.info)
    for layer in taken:
        layer.switch()
    return taken
