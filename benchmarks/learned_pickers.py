"""XGBoost and a decision tree as pickers: what WaveTune's model is compared with."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

SHAPE_COLUMNS = {
    "gemm": ["m", "n", "k"],
    "grouped_gemm": ["group_rows", "n", "k"],
    "attention": ["batch", "heads", "kv_heads", "q_len", "kv_len", "head_dim", "causal"],
}


@dataclass
class Timings:
    """A recording without holes, as a matrix of shapes by configs."""

    shape_features: np.ndarray
    config_features: np.ndarray
    latency_us: np.ndarray

    @classmethod
    def read(cls, path: Path, family: str) -> "Timings":
        rows = pd.read_csv(path, dtype={"group_rows": str})
        shape = SHAPE_COLUMNS[family]
        config = [c for c in rows if c not in [*shape, "registers", "shared_bytes", "latency_us"]]
        matrix = rows.pivot_table(index=shape, columns=config, values="latency_us")
        shapes = matrix.index.to_frame(index=False)
        if family == "grouped_gemm":
            histograms = [np.array(text.split(), dtype=float) for text in shapes.pop("group_rows")]
            for summary in (len, np.count_nonzero, np.sum, np.max, np.mean):
                shapes[summary.__name__] = [summary(histogram) for histogram in histograms]
        return cls(
            np.log1p(shapes.to_numpy(dtype=float)),
            np.log(matrix.columns.to_frame().to_numpy(dtype=float)),
            matrix.to_numpy(),
        )

    def pairs(self, shape: int) -> np.ndarray:
        """One shape's features beside each config's."""
        repeated = np.tile(self.shape_features[shape], (len(self.config_features), 1))
        return np.hstack([repeated, self.config_features])

    def score(self, picks: list[int], seconds: float) -> dict[str, float]:
        picked_us = self.latency_us[np.arange(len(picks)), picks]
        slowdowns = picked_us / self.latency_us.min(axis=1)
        return {
            "geomean": np.exp(np.log(slowdowns).mean()),
            "p95": np.quantile(slowdowns, 0.95),
            "worst": slowdowns.max(),
            "decision_ns": seconds / len(picks) * 1e9,
        }


def xgboost_score(train: Timings, test: Timings) -> dict[str, float]:
    """Predicts each config's log latency, with the paper's settings."""
    model = XGBRegressor(n_estimators=600, max_depth=10, learning_rate=0.05, subsample=0.8)
    features = np.vstack([train.pairs(s) for s in range(len(train.latency_us))])
    model.fit(features, np.log(train.latency_us).ravel())
    start = time.perf_counter()
    picks = [int(model.predict(test.pairs(s)).argmin()) for s in range(len(test.latency_us))]
    return test.score(picks, time.perf_counter() - start)


def tree_score(train: Timings, test: Timings) -> dict[str, float]:
    """Splits on the shape; a leaf picks the config with the lowest mean log slowdown."""
    slowdowns = train.latency_us / train.latency_us.min(axis=1, keepdims=True)
    model = DecisionTreeRegressor(min_samples_leaf=4, random_state=0)
    # Capped, so that splits separate the good configs and not the hopeless ones.
    model.fit(train.shape_features, np.log(np.minimum(slowdowns, 1.5)))
    start = time.perf_counter()
    picks = [int(model.predict(shape[None]).argmin()) for shape in test.shape_features]
    return test.score(picks, time.perf_counter() - start)
