"""An engine's files. What they say is always asked of the engine's own loader."""

from __future__ import annotations

import bisect
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from wavetune import _core
from wavetune._core import Error, InputError
from wavetune._moe.engine import Engine, LayerConfig

# Each config holds from its tokens up to the next one's.
Schedule = dict[int, LayerConfig]

_LARGEST_BATCH = 1 << 22
_NEEDED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")


class Baseline(NamedTuple):
    name: str
    schedule: Schedule


def config_at(schedule: Schedule, tokens: int) -> LayerConfig:
    return schedule[max(first for first in schedule if first <= tokens)]


def _schedule_of(look_up: Callable[[int], LayerConfig], every_until: int, end: int) -> Schedule:
    """Beyond `every_until`, it strides, and searches only the strides that end on a change."""
    current = look_up(1)
    schedule = {1: current}

    def differs(tokens: int) -> bool:
        return look_up(tokens) != current

    tokens = 1
    while tokens < end:
        stride = range(tokens + 1, tokens + 2 + (0 if tokens < every_until else tokens // 64))
        tokens = stride[-1]
        if differs(tokens):
            tokens = stride[bisect.bisect(stride, False, key=differs)]
            current = schedule[tokens] = look_up(tokens)
    return schedule


def load(engine: Engine, folder: Path | None, name: str) -> Schedule:
    """What the engine runs when its variable names the folder."""
    try:
        with engine.looking_in(folder) as look_up:
            schedule = _schedule_of(look_up, engine.job.max_tokens, _LARGEST_BATCH)
        hash(tuple(schedule.values()))
    except Exception as error:
        raise InputError(f"{engine.title} cannot load {name}: {error!r}") from error
    for tokens, layer_config in schedule.items():
        for config in map(dict, layer_config):
            for key in _NEEDED:
                if type(config.get(key)) is not int or not 0 < config[key] <= 4096:
                    raise InputError(
                        f"{name} needs a {key} from 1 to 4096 for {tokens} tokens, not "
                        f"{config.get(key)!r}"
                    )
    return schedule


def _load_texts(engine: Engine, texts: list[bytes], name: str) -> Schedule:
    with tempfile.TemporaryDirectory() as folder:
        for path, text in zip(engine.paths(Path(folder)), texts, strict=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        return load(engine, Path(folder), name)


def load_file(engine: Engine, path: Path) -> Schedule:
    """Whatever its name, and with the file for the second product if that is beside it."""
    down = path.with_name(f"{path.stem}_down.json")
    try:
        texts = [each.read_bytes() for each in (path, down) if each == path or each.exists()]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return _load_texts(engine, texts, str(path))


def default_schedule(engine: Engine, end: int) -> Schedule:
    with engine.explaining_errors():
        return _schedule_of(engine.default, engine.job.max_tokens, end)


def find_baselines(engine: Engine, output: Path) -> list[Baseline]:
    """The first is what the new files replace."""
    most = engine.job.max_tokens
    whole_default = default_schedule(engine, _LARGEST_BATCH)
    # A file is kept above the measured sizes, but a rule of thumb is not.
    default = {tokens: config for tokens, config in whole_default.items() if tokens <= most}
    baselines = [Baseline(f"{engine.title}'s default", default)]
    if (own := load(engine, None, f"{engine.title}'s own file")) != whole_default:
        baselines.insert(0, Baseline(f"{engine.title}'s own file", own))
    in_use = os.environ.get(engine.variable)
    for folder in dict.fromkeys([Path(in_use).absolute(), output] if in_use else [output]):
        if engine.has_files(folder):
            name = f"the file in {folder}"
            baselines.insert(0, Baseline(name, load(engine, folder, name)))
    return baselines + [Baseline(str(path), load_file(engine, path)) for path in engine.job.against]


def _texts(engine: Engine, keys: Mapping[int, LayerConfig]) -> list[bytes]:
    return [f"{json.dumps(content, indent=4)}\n".encode() for content in engine.contents(keys)]


def require_loadable(engine: Engine, keys: Mapping[int, LayerConfig], schedule: Schedule) -> None:
    if _load_texts(engine, _texts(engine, keys), "the new file") != schedule:
        raise Error(
            f"{engine.release} does not run what its files say; a variable that makes it "
            "batch-invariant has that effect"
        )


def require_writable(engine: Engine, output: Path) -> None:
    for path in engine.paths(output):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {path.parent}: {error.strerror}") from None
        _core.require_writable(path)


def save(engine: Engine, output: Path, keys: Mapping[int, LayerConfig]) -> None:
    """Replaces all of the files or none, and leaves each old one beside it."""
    new = dict(zip(engine.paths(output), _texts(engine, keys), strict=True))
    old = {path: path.read_bytes() for path in new if path.exists()}
    for path, text in old.items():
        _core.write_file(path.with_name(f"{path.name}.old"), text)
    written = []
    try:
        for path, text in new.items():
            _core.write_file(path, text)
            written.append(path)
    except BaseException:
        for path in written:
            if path in old:
                # A rename, as the disk may be full.
                path.with_name(f"{path.name}.old").replace(path.resolve())
            else:
                path.unlink()
        raise
