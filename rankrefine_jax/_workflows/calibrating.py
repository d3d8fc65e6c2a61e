"""`calibrate_table`: three tables in, a calibration and its report out."""

from collections.abc import Sequence

from rankrefine_jax._data.frames import Frame, from_frames
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.method import solved
from rankrefine_jax._workflows.calibrated.report import assess
from rankrefine_jax._workflows.calibrated.stored import TableCalibration
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options


def calibrate_table(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    *,
    score: str | Sequence[str] | None = None,
    std: float | None = None,
    level: float = 0.9,
) -> TableCalibration:
    """Fit the calibrated model once, for later batches, and report what to expect of it.

    The report refines each reference as if it were a query. If the queries come from other groups,
    it holds whole groups out.

    Args:
        predictions: the queries, as for `refine_table`. It may have no rows.
        references: the items of known value.
        comparisons: the judge's answers, or None.
        score: as for `refine_table`.
        std: as for `refine_table`.
        level: the probability of the intervals whose coverage is reported.

    Returns:
        A `TableCalibration`: print its `report`, `save` it, or pass it as `calibration=`.
    """
    options = Options(score=score, std=std, level=level)
    inputs = from_frames(predictions, references, comparisons)
    return calibrate_study(study_of(inputs, options), options.level)


def calibrate_study(study: Study, level: float) -> TableCalibration:
    solution = solved(study, None)
    return TableCalibration(assess(solution, level).report, solution.fit)
