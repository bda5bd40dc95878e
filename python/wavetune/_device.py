"""What the model needs to know about a GPU."""

from __future__ import annotations

from dataclasses import dataclass

from wavetune import _core


@dataclass(frozen=True)
class Device:
    """Only `sms` is essential. The limits tell how many blocks an SM holds at once."""

    name: str
    sms: int
    architecture: str = ""
    warp_threads: int = 32
    threads_per_sm: int = 2048
    blocks_per_sm: int = 32
    registers_per_sm: int = 65536
    shared_bytes_per_sm: int = 0
    shared_bytes_per_block: int = 0
    l2_bytes: int = 0


def as_device(device: Device | str) -> Device:
    return device if isinstance(device, Device) else _core.named_device(str(device))
