"""The C++ core. Tables cross as JSON text."""

import enum
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from wavetune._device import Device
from wavetune._family import Family
from wavetune._measure.candidates import Build, Candidates
from wavetune._options import Options
from wavetune._selector import Score

_Path: TypeAlias = str | PathLike[str]
_Fields: TypeAlias = tuple[Any, ...]
_Result = TypeVar("_Result")

version: str

class Error(Exception):
    """Everything that WaveTune raises."""

class InputError(Error, ValueError):
    """The caller's arguments or files are at fault, not the machine."""

class Selector:
    def __init__(self, json: str, /) -> None: ...
    @property
    def configs(self) -> tuple[Mapping[str, Any], ...]:
        """Every config that can be picked: the ones to compile ahead."""
    def select(
        self, *shape: int | Sequence[int], **named: int | Sequence[int]
    ) -> Mapping[str, Any]:
        """The config for a shape, given as the family's dimensions in order or by name.

        A grouped GEMM is (experts, rows, n, k), or (group_rows, n, k) with each expert's rows.
        """
    def save(self, path: _Path, /) -> None:
        """Replaces the file in one step."""
    def to_json(self) -> str: ...
    def _given(self, values: Mapping[str, int | str], /) -> str: ...
    def _index(self, shape: tuple[Any, ...], /) -> int: ...
    def _pick(self, shape: _Fields, named: dict[str, Any], /) -> tuple[int, float, bool]: ...
    def _ranking(self, flat_shape: Sequence[int], /) -> dict[int, float]:
        """The configs that a decision weighs, the best first, with their predicted times."""
    @property
    def family(self) -> Family:
        """Its dimensions hold the profiled range."""
    @property
    def device(self) -> Device: ...
    @property
    def held_out_score(self) -> Score | None:
        """The table's score on shapes that it was not fitted on, if there were enough to spare."""

class KeyReader:
    def __init__(
        self,
        exact: tuple[str, ...],
        specialised: tuple[str, ...],
        typed: tuple[str, ...],
        axes: Sequence[tuple[int, bool]],
        /,
    ) -> None: ...
    def read(self, arguments: dict[str, Any], shape: _Fields, /) -> _Fields:
        """The exact arguments' values, then the others' kinds, then the axes' values or classes."""

class CallReader:
    def __init__(self, is_constexpr: Sequence[bool], constexprs: frozenset[str], /) -> None: ...
    def read(self, device: int, positional: _Fields, named: dict[str, Any], /) -> _Fields:
        """Equal for calls that get the same pick."""

class LiveStudy:
    """See src/tune/live_study.hpp. A call is its sizes, and the blocks of each config it allows."""

    def ask(
        self, sizes: Sequence[int], blocks: dict[str, int], prior_us: dict[str, float], /
    ) -> list[str]: ...
    def ranking(
        self, sizes: Sequence[int], blocks: dict[str, int], prior_us: dict[str, float], /
    ) -> list[str]: ...
    def predict_us(self, sizes: Sequence[int], blocks: dict[str, int], /) -> dict[str, float]: ...
    def observe(
        self, sizes: Sequence[int], blocks: dict[str, int], config: str, us: float, resident: int, /
    ) -> None: ...
    def note(self, sizes: Sequence[int], blocks: dict[str, int], /) -> None: ...
    def budget_left(self) -> int: ...
    def can_compare(self) -> bool: ...
    def winners(self) -> list[str]: ...

class LiveKernel:
    """See src/tune/live_kernel.hpp."""

    def study(self, kind: dict[str, str], /) -> LiveStudy: ...
    def nearest(self, kind: dict[str, str], /) -> LiveStudy | None: ...
    def sync(self) -> bool: ...

class LiveSubject:
    def __init__(self, kernel: str, code: str, device: Device, /) -> None: ...
    def table_name(self) -> str: ...
    def learning(self, toolchain: str, keep: bool, /) -> LiveKernel: ...

def read_frozen_table(path: _Path, /) -> LiveKernel: ...
def kind_distance(a: dict[str, str], b: dict[str, str], /) -> float: ...
def resident_blocks(device: Device, registers: int, shared_bytes: int, warps: int, /) -> int: ...

# The number that stands for each type in a call, by name.
DATA_TYPES: dict[str, int]

class BoundCall:
    def __call__(self, stream: int, /, *numbers: float) -> int: ...

class Kernels:
    """The built-in ops on one GPU."""

    def __init__(self, device: int, tuned: bool, /) -> None: ...
    def bind(self, call: str, fields: str, /) -> BoundCall:
        """A call of src/ops, which takes these fields of its arguments, named with spaces between.

        Arrays are addresses. The other fields keep their defaults.
        """
    def has_table(self, type: int, op: str, traits: Mapping[str, int], /) -> bool:
        """Whether the op picks by a table. A trait that is left out has its usual value."""
    def warm_up(self, type: int, op: str | None = None, traits: Mapping[str, int] = ...) -> None:
        """Of one op or of all, with the given value of each trait or with all."""

def use_prebuilt(folder: str, /) -> bool:
    """Has the ops take cubins from this cache folder first, and says whether they can."""

def class_of(number: int, /) -> str:
    """Whether it is 1, a multiple of 16, or neither, in words."""

def kind_of(value: object, /) -> Any:
    """As much of a value as Triton compiles in: of a tensor, its dtype and its alignment."""

def built_in_family(name: str, /) -> Family: ...
def named_device(name: str, /) -> Device: ...
def validate_family(family: Family, /) -> None: ...
def validate_configs(family: Family, configs: Sequence[Mapping[str, Any]], /) -> None: ...
def parameter_name(family: Family, name: str, /) -> str:
    """What a table calls the parameter: block_m for BLOCK_SIZE_M."""

def sample_shapes(family: Family, count: int, seed: int, /) -> list[list[int]]: ...
def footprint_bytes(kind: str, flat_shape: Sequence[int], /) -> float:
    """Of a family's inputs and outputs, at two bytes an element. The family must have a tile."""

def family_descriptor(kind: str, /) -> _Fields: ...
def mend(kind: str, point: Sequence[int], /) -> list[int]:
    """The values of the dimensions, changed where they do not go together."""

def chip_name(device: Device, /) -> str:
    """The same for GPUs that can share measurements."""

def with_lock(name: str, work: Callable[[], _Result], /) -> _Result:
    """Runs `work` while no other process that shares the cache folder does so under this name."""

def cache_folder() -> Path: ...
def require_writable(path: _Path, /) -> None: ...
def write_file(path: _Path, content: bytes, /) -> None:
    """Replaces the file in one step."""

def write_cached(name: str, text: str, /) -> bool: ...
def read_table(path: _Path, /) -> str: ...
def evaluate(selector: Selector, recordings: Sequence[_Path], /) -> Score: ...
def fit(
    recordings: Sequence[_Path],
    family: Family,
    device: Device,
    options: Options,
    given: Sequence[str],
    /,
) -> str: ...
def refit(recordings: Sequence[_Path], table: str, options: Options, /) -> str:
    """A table of the given one's family, device and provenance."""

def tune(supervisor: Supervisor, options: Options, /) -> _Fields: ...
def tune_simulated(family: Family, device: str, options: Options, /) -> _Fields: ...

# The latency of a config that was not run, which is nothing against it.
SKIPPED: float

class FailureKind(enum.Enum):
    """See src/tune/failure.hpp."""

    none = ...
    pruned = ...
    does_not_fit = ...
    compile_error = ...
    compiler_crash = ...
    compiler_hang = ...
    launch_error = ...
    wrong_result = ...
    fault = ...
    hang = ...
    on_record = ...

class Failure:
    """Why a config cannot be used. Without arguments it is false: there is no failure."""

    def __init__(self, kind: FailureKind = ..., reason: str = ..., /) -> None: ...
    def __bool__(self) -> bool: ...
    @property
    def kind(self) -> FailureKind: ...
    @property
    def reason(self) -> str: ...

class Fault(Error):
    """This process can no longer use the GPU."""

    def __init__(self, cause: str, config: int, hang: bool, /) -> None: ...

class OutOfMemory(Error): ...

class ChildProcess:
    def __init__(self, main: Callable[[int], object], /) -> None:
        """Forks. `main` runs in the child, and is given the other end of `socket`."""
    @property
    def socket(self) -> int: ...

class Supervisor:
    """See src/measure/supervisor.hpp, and `supervised` in _measure/supervisor.py."""

    def __init__(
        self, start: Callable[[], object], in_worker: bool, family: Family,
        configs: Sequence[Mapping[str, Any]], options: Options, clock_s: Callable[[], float],
        fault_groups: Sequence[int], /,
    ) -> None:  # fmt: skip
        """`start` makes the candidates; or, `in_worker`, a ChildProcess that ends in `serve`."""
    def close(self) -> None: ...
    def prepare(
        self, configs: Sequence[int], keep_going: Callable[[int], bool], /
    ) -> dict[int, tuple[int, int]]:
        """Compiles and checks. Gives the registers and shared bytes of those that work."""
    def compile(self, builds: Sequence[Build], until_s: float, /) -> None: ...
    def left_some_out(self) -> bool: ...
    def measure(
        self, shape: Sequence[int], configs: Sequence[int], repeats: int, /
    ) -> list[float]: ...
    def copy_records(self, options: Options, earlier_fingerprint: str, /) -> None: ...
    def launch_s(self) -> float: ...
    def clock_s(self) -> float: ...
    def failures(self) -> dict[int, Failure]: ...
    def notes(self) -> list[str]: ...

def serve(socket: int, make: Callable[[], Candidates], /) -> None:
    """Answers a Supervisor until it is gone."""

def compile_in_processes(
    jobs: Sequence[Callable[[], object]],
    timeout_s: float,
    finished: Callable[[int, Failure], bool],
    /,
) -> bool:
    """Runs the jobs in forked children. False if `finished` returned that, and so ended it."""

def compare_configs(
    supervisor: Supervisor,
    baselines: Sequence[Mapping[int, int]],
    shortlist: Callable[[int], list[int]],
    most_tokens: int,
    held_out: Sequence[int],
    end_s: float,
    /,
) -> tuple[dict[int, int], dict[int, int], dict[int, float], list[int]]:
    """By tokens: the schedule, its keys and its speed-ups. Then the sizes left unmeasured."""
