"""The configs that are tried."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from wavetune._moe.engine import Config, Engine, LayerConfig

VALUES: dict[str, Sequence[int]] = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}
# With more sums than this in each thread, registers spill, and compiling takes many times as long.
_MOST_SUMS = 128
# Configs that differ only in these tend to fault alike, and a restart for each would take long.
_IMMATERIAL_TO_FAULTS = ("GROUP_SIZE_M", "num_stages")


def combinations(values: dict[str, Sequence[int]]) -> list[Config]:
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


def _stage_bytes(config: Config, engine: Engine) -> int:
    elements: int = (config["BLOCK_SIZE_M"] + config["BLOCK_SIZE_N"]) * config["BLOCK_SIZE_K"]
    return elements * (1 if engine.job.precision.dtype == "fp8" else 2)


def may_work(config: Config, engine: Engine) -> bool:
    """Triton keeps at least all but one of the stages in shared memory."""
    # The kernels apply one scale to each step along K.
    if engine.block and config["BLOCK_SIZE_K"] > engine.block[1]:
        return False
    least_bytes: int = (config["num_stages"] - 1) * _stage_bytes(config, engine)
    return least_bytes <= engine.device.shared_bytes_per_block


def _worth_compiling(config: Config, engine: Engine) -> bool:
    if config["BLOCK_SIZE_M"] * config["BLOCK_SIZE_N"] > _MOST_SUMS * 32 * config["num_warps"]:
        return False
    # Hopper's asynchronous products, from 64 rows up, take one more stage.
    if engine.capability == 90 and config["BLOCK_SIZE_M"] >= 64:
        shared_bytes: int = config["num_stages"] * _stage_bytes(config, engine)
        return shared_bytes <= engine.device.shared_bytes_per_block
    return True


def _count_of_extremes(config: Config) -> int:
    m, n, k = (config[f"BLOCK_SIZE_{side}"] for side in "MNK")
    few_sums = m * n < 256 * config["num_warps"]
    return sum([m == 256, n == 32, 2 * n < m, k == 256, few_sums, config["num_stages"] in (2, 5)])


def search_space(engine: Engine) -> list[Config]:
    """Middling ones first, for when time does not reach all."""
    # Blocks of 32 columns allow none of the usual steps along K.
    values = VALUES | {"BLOCK_SIZE_K": (32,)} if engine.block and engine.block[1] == 32 else VALUES
    configs = [c for c in combinations(values) if may_work(c, engine)]
    return sorted((c for c in configs if _worth_compiling(c, engine)), key=_count_of_extremes)


def fault_groups(configs: Sequence[LayerConfig]) -> list[int]:
    traits = [
        tuple(item for item in (*config.up, *config.down) if item[0] not in _IMMATERIAL_TO_FAULTS)
        for config in configs
    ]
    numbers = {trait: number for number, trait in enumerate(traits)}
    return [numbers[trait] for trait in traits]
