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
from wavetune._engines.engine import Engine, Setting

# Each setting holds from its tokens up to the next one's.
Steps = dict[int, Setting]

_LARGEST_BATCH = 1 << 22
_NEEDED = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")


class Rival(NamedTuple):
    name: str
    steps: Steps


def setting_at(steps: Steps, tokens: int) -> Setting:
    return steps[max(first for first in steps if first <= tokens)]


def _steps(look_up: Callable[[int], Setting], every_until: int, end: int) -> Steps:
    """Beyond `every_until`, it strides, and searches only the strides that end on a change."""
    current = look_up(1)
    steps = {1: current}

    def differs(tokens: int) -> bool:
        return look_up(tokens) != current

    tokens = 1
    while tokens < end:
        stride = range(tokens + 1, tokens + 2 + (0 if tokens < every_until else tokens // 64))
        tokens = stride[-1]
        if differs(tokens):
            tokens = stride[bisect.bisect(stride, False, key=differs)]
            current = steps[tokens] = look_up(tokens)
    return steps


def load(engine: Engine, folder: Path | None, name: str) -> Steps:
    """What the engine runs when its variable names the folder."""
    try:
        with engine.looking_in(folder) as look_up:
            steps = _steps(look_up, engine.job.max_tokens, _LARGEST_BATCH)
        hash(tuple(steps.values()))
    except Exception as error:
        raise InputError(f"{engine.title} cannot load {name}: {error!r}") from error
    for tokens, setting in steps.items():
        for config in map(dict, setting):
            for key in _NEEDED:
                if type(config.get(key)) is not int or not 0 < config[key] <= 4096:
                    raise InputError(
                        f"{name} needs a {key} from 1 to 4096 for {tokens} tokens, not "
                        f"{config.get(key)!r}"
                    )
    return steps


def _load_texts(engine: Engine, texts: list[bytes], name: str) -> Steps:
    with tempfile.TemporaryDirectory() as folder:
        for path, text in zip(engine.paths(Path(folder)), texts, strict=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        return load(engine, Path(folder), name)


def load_file(engine: Engine, path: Path) -> Steps:
    """Whatever its name, and with the file for the second product if that is beside it."""
    down = path.with_name(f"{path.stem}_down.json")
    try:
        texts = [each.read_bytes() for each in (path, down) if each == path or each.exists()]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return _load_texts(engine, texts, str(path))


def default_steps(engine: Engine, end: int) -> Steps:
    with engine.reading():
        return _steps(engine.default, engine.job.max_tokens, end)


def find_rivals(engine: Engine, output: Path) -> list[Rival]:
    """The first is what the new files replace."""
    most = engine.job.max_tokens
    whole_default = default_steps(engine, _LARGEST_BATCH)
    # A file is kept above the measured sizes, but a rule of thumb is not.
    default = {tokens: setting for tokens, setting in whole_default.items() if tokens <= most}
    rivals = [Rival(f"{engine.title}'s default", default)]
    if (own := load(engine, None, f"{engine.title}'s own file")) != whole_default:
        rivals.insert(0, Rival(f"{engine.title}'s own file", own))
    in_use = os.environ.get(engine.variable)
    for folder in dict.fromkeys([Path(in_use).absolute(), output] if in_use else [output]):
        if engine.has_files(folder):
            name = f"the file in {folder}"
            rivals.insert(0, Rival(name, load(engine, folder, name)))
    return rivals + [Rival(str(path), load_file(engine, path)) for path in engine.job.against]


def _texts(engine: Engine, keys: Mapping[int, Setting]) -> list[bytes]:
    return [f"{json.dumps(content, indent=4)}\n".encode() for content in engine.contents(keys)]


def require_loadable(engine: Engine, keys: Mapping[int, Setting], steps: Steps) -> None:
    if _load_texts(engine, _texts(engine, keys), "the new file") != steps:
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


def save(engine: Engine, output: Path, keys: Mapping[int, Setting]) -> None:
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
