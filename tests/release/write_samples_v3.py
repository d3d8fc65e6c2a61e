"""Write the samples of version 3 of the calibration file, with the results that the package gives.

python tests/release/write_samples_v3.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from write_samples_v2 import write_calibration

import rankrefine_jax as rr


def write_features(folder):
    """A fit on four features with gaps and on groups, and a later batch with nothing measured."""
    rng, series = np.random.default_rng(3), np.arange(90) % 6
    x = rng.standard_normal((90, 4)) + rng.standard_normal((6, 4))[series]
    value = x[:, 0] + np.cos(x[:, 1]) + 0.3 * rng.standard_normal(90)
    x = np.where(rng.random(x.shape) < 0.05, np.nan, x).round(3)
    items = {"id": range(90), "value": [*value[:30], *[None] * 60], "series": series}
    items = pl.DataFrame(items | {f"x{i}": x[:, i] for i in range(4)}, nan_to_null=True)
    folder.mkdir(parents=True)
    rr.fit_table(items[:60], features="x*", groups="series").save(folder / "calibration.json")
    later = rr.fit_table(items[60:], calibration=folder / "calibration.json")
    later.table(threshold=1).write_csv(folder / "refined.csv", float_precision=5)


if __name__ == "__main__":
    write_calibration("piled", Path(sys.argv[1]) / "calibrations" / "v3-piled")
    write_features(Path(sys.argv[1]) / "calibrations" / "v3-features")
