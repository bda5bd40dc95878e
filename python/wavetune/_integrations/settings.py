"""What the environment asks of a serving engine's plug-in. Importing this costs next to nothing."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from wavetune._core import InputError
from wavetune._integrations.report import Report

OPS = ("linear", "moe", "attention")


def selected_ops() -> tuple[str, ...]:
    """Those that WAVETUNE_OPS names. With none, the plug-in must leave the engine untouched."""
    text = os.environ.get("WAVETUNE_OPS", "")
    names = {name.strip().lower() for name in text.split(",")} - {""}
    if not names <= {"all", *OPS}:
        raise InputError(
            f"WAVETUNE_OPS is {text!r}, but takes all, or some of {', '.join(OPS)} with commas "
            "between. Unset it to turn WaveTune off."
        )
    return tuple(op for op in OPS if op in names or "all" in names)


def record_folder() -> Path | None:
    folder = os.environ.get("WAVETUNE_RECORD")
    return Path(folder).absolute() if folder else None


def check_version(engine: str, version: str, known: Sequence[str], log: logging.Logger) -> bool:
    """Whether `version` is of a release series, as "0.26", whose classes the plug-in knows.

    If not, this publishes the report that says so.
    """
    if ".".join(version.split(".")[:2]) in known:
        return True
    report = Report(f"{engine} {version}")
    for op in selected_ops():
        report.leave_all(op, f"the plug-in knows only {engine} {' and '.join(known)}")
    report.publish(log.warning)
    return False
