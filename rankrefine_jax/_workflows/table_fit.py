"""`fit_table`: one sheet of items in, and a fit out that gives the sheet back with its results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from rankrefine_jax._data.frames import (
    Frame,
    from_sheet,
    group_frame,
    pair_frame,
    rows_of,
    sheet_frame,
)
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import noting_warnings
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.means import MOST_COMPARED, GroupMeans, check_grouping
from rankrefine_jax._workflows.calibrated.measuring import worth_measuring
from rankrefine_jax._workflows.calibrated.method import item_columns, solved
from rankrefine_jax._workflows.calibrated.report import Assessment, assess, with_contradictions
from rankrefine_jax._workflows.calibrated.shortlist import Criteria, shortlist
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.calibrated.stored import TableCalibration
from rankrefine_jax._workflows.calibrated.summary import Report
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options, check_counts
from rankrefine_jax._workflows.page.request import check_page, request_of
from rankrefine_jax._workflows.page.writing import write_page
from rankrefine_jax._workflows.paper.methods import Columns
from rankrefine_jax._workflows.refining import announce, with_status_words
from rankrefine_jax._workflows.suggesting import suggest


@dataclass(frozen=True, eq=False)
class TableFit:
    """What `fit_table` returns. It also serves as the `calibration=` of a later batch."""

    _items: Frame = field(repr=False)
    _inputs: Inputs = field(repr=False)
    _solution: SolvedStudy = field(repr=False)
    _warnings: tuple[str, ...] = field(default=(), repr=False)
    _given: object = field(default=None, repr=False)  # the calibration, if one was given

    @property
    def status(self) -> Status:
        """The gravest warning that applies to the fit, or `Status.OK`."""
        if self._solution.contradictions:
            return Status.CONTRADICTED_FIT
        return Status(self._solution.fit.calibration.status)

    @property
    def report(self) -> Report:
        """What held-out references say to expect. It is measured on first use. Print it.

        Under a `calibration` it tests that fit as it is. A batch with too few references for
        that has the calibration's own report.
        """
        if self._assessment.quantiles is None and isinstance(
            self._given, TableFit | TableCalibration
        ):
            return with_contradictions(self._given.report, self._solution)
        return self._assessment.report

    def table(
        self,
        *,
        level: float = 0.9,
        threshold: float | None = None,
        top: int | None = None,
        lower_is_better: bool = False,
    ) -> Frame:
        """Every row and column of the items, in order, with the result's columns added.

        They are `refined`, `refined_std`, `lower`, `upper`, `n_comparisons` and `status`, and they
        replace those of an earlier result. A reference has the status `reference`, and as
        `refined` its value or, if its labels are noisy, its posterior's median. One that was taken
        for a blunder has the model's estimate, and the status `outlying_label`. If the labels are
        0 and 1, a query's `refined` is its probability of a 1. The options are those of
        `refine_table`; only queries compete for the `top`.
        """
        options = Options(
            level=level, threshold=threshold, top=top, lower_is_better=lower_is_better
        )
        columns = with_status_words(item_columns(self._solution, options), self._solution.study)
        return sheet_frame(self._items, self._inputs, columns)

    def pick(
        self,
        n: int,
        *,
        lower_is_better: bool = False,
        acceptable: str | None = None,
        diverse: bool = False,
    ) -> Frame:
        """The rows of `table` for the `n` queries to make, the best first. The page shows these.

        Args:
            n: how many. There are fewer rows if there are fewer queries that may be acceptable.
            lower_is_better: the best are the smallest.
            acceptable: a column with each query's probability of being acceptable in another
                respect, such as another fit's `prob_above`. The list then holds those most likely
                to be both acceptable and among the best.
            diverse: pass over near twins of a better pick, by their features and their groups.
        """
        check_counts(n=n)
        given = self._inputs, self._solution.study, lower_is_better, acceptable, diverse
        chosen = shortlist(self._solution, n, Criteria.read(*given))
        return rows_of(self.table(), self._inputs.sheet_rows[chosen])

    def means(self, by: str, *, level: float = 0.9) -> Frame:
        """The mean value of each group's items, measured or not. `by` is one of the fit's `groups`.

        The columns are `by`, `mean`, `lower`, `upper`, `std`, `n_items` and `n_references`.
        """
        columns = GroupMeans(self._solution, by).table(Options(level=level).level)
        return self._group_frame(by, {by: np.arange(len(columns[by]))}, columns)

    def leaderboard(self, by: str, *, level: float = 0.9, lower_is_better: bool = False) -> Frame:
        """The groups of `means`, the best first, with how sure their places are.

        `rank_lower` and `rank_upper` bound a group's place at the `level`, where 1 is the best.
        `prob_best` is its probability of the first place.
        """
        level = Options(level=level).level
        order, columns = GroupMeans(self._solution, by).leaderboard(level, lower_is_better)
        return self._group_frame(by, {by: order}, columns)

    def differences(self, by: str, *, level: float = 0.9) -> Frame:
        """Each pair of at most 1,000 groups once, with the greater mean under `left`.

        The columns are `left`, `right`, `difference`, `lower`, `upper` and `prob_greater`, the
        probability that left's mean is truly the greater.
        """
        check_grouping(self._solution.study, by, most=MOST_COMPARED)
        left, right, columns = GroupMeans(self._solution, by).differences(
            Options(level=level).level
        )
        return self._group_frame(by, {"left": left, "right": right}, columns)

    def draws(self, n: int, *, seed: int = 0) -> np.ndarray:
        """`(n, items)` values, in the order of the rows. Each draw is one plausible whole sheet.

        The items of a draw share the uncertainty of the coefficients and of their groups' effects.
        The same fit and seed give the same draws, and those of different fits are independent.
        """
        check_counts(n=n, seed=seed)
        drawn = self._solution.draws(n, self._solution.generator(seed))
        return drawn[np.argsort(self._inputs.sheet_rows)].T

    def suggest(
        self,
        budget: int,
        *,
        top: int | None = None,
        within: str | None = None,
        lower_is_better: bool = False,
        seed: int = 0,
    ) -> Frame:
        """At most `budget` pairs to ask next, under `left` and `right`; see `suggest_table`."""
        options = Options(top=top, lower_is_better=lower_is_better)
        left, right = suggest(
            self._inputs,
            options,
            per_query=1,
            budget=budget,
            seed=seed,
            within=within,
            solution=self._solution,
        )
        return pair_frame(self._items, self._items, self._inputs, left, right)

    def to_measure(
        self,
        n: int,
        *,
        top: int | None = None,
        lower_is_better: bool = False,
        by: str | None = None,
    ) -> Frame:
        """The rows of the `n` queries whose values would teach most, the most useful first.

        With `top`, that is about which queries are the best. With `by`, it is about the means of
        that grouping. Otherwise it is about all the queries. For the best themselves, see `pick`.
        """
        check_counts(n=n)
        options = Options(top=top, lower_is_better=lower_is_better)
        chosen = worth_measuring(self._solution, n, options, by)
        return rows_of(self._items, self._inputs.sheet_rows[chosen])

    def write_report(
        self,
        path: str | os.PathLike[str],
        *,
        top: int | None = None,
        lower_is_better: bool = False,
        level: float = 0.9,
        threshold: float | None = None,
        means_by: str | None = None,
        description: str | Sequence[str] | None = None,
        acceptable: str | None = None,
        diverse: bool = False,
    ) -> None:
        """Write one HTML page: the verdict, the picks and what moved them, the checks, the advice.

        Args:
            path: a name that ends in `.html`. The file opens offline, and has no script.
            top: how many queries to pick, 10 by default. The page lists at most 50.
            lower_is_better: the best are the smallest.
            level: the probability of the intervals.
            threshold: adds each pick's probability of passing this value.
            means_by: one of the fit's `groups`, whose leaderboard is shown. Picks then need `top`.
            description: columns of the items to show with each pick. SMILES are drawn, if RDKit
                is installed. By default, a column of SMILES and one called `name`, `title`,
                `description` or `text`.
            acceptable: as for `pick`.
            diverse: as for `pick`.
        """
        earlier = None if self._given is None else self._fit
        options = Options(level=level, threshold=threshold, top=top, calibration=earlier)
        check_page(Path(path), options)
        request = request_of(
            self._inputs,
            self._solution.study,
            options,
            Criteria.read(self._inputs, self._solution.study, lower_is_better, acceptable, diverse),
            means_by=means_by,
            description=description,
        )
        assessment = self._assessment if level == 0.9 else assess(self._solution, level)
        write_page(Path(path), self._inputs, self._solution, assessment, request, self._warnings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration and its report, for a later batch's `calibration=`."""
        TableCalibration(self.report, self._fit).save(path)

    def _group_frame(self, by: str, named: dict[str, np.ndarray], columns: Columns) -> Frame:
        codes, firsts = np.unique(self._solution.study.groups[by].codes, return_index=True)
        examples = self._inputs.sheet_rows[firsts[codes >= 0]]
        rows = {name: examples[groups] for name, groups in named.items()}
        return group_frame(self._items, self._inputs, by, rows, columns)

    @cached_property
    def _assessment(self) -> Assessment:
        return assess(self._solution, 0.9)

    @property
    def _fit(self) -> Fit:
        return self._solution.fit


def fit_table(
    items: Frame,
    comparisons: Frame | None = None,
    *,
    rankings: Frame | None = None,
    measurements: Frame | None = None,
    scores: str | Sequence[str] = (),
    groups: str | Sequence[str] | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    calibration: object = None,
    features: str | Sequence[str] = (),
    smiles: str | None = None,
    text: str | None = None,
    text_model: str | os.PathLike[str] | None = None,
) -> TableFit:
    """Fit the calibrated model to one table of items, and to whatever the judges said of them.

    The tables are pandas or Polars frames. The order of their rows changes nothing.

    Args:
        items: `id` and `value`, which is empty for a query and may be a limit such as `<3`.
            Optionally `prediction`, `std`, `group`, and any other columns. With `measurements` or
            a `calibration`, `value` may be all empty or absent.
        comparisons: `left`, `right`, `outcome` and optionally `judge`, for any two items.
        rankings: `list`, `id`, `rank` and optionally `judge`. Rank 1 is the greatest, and equal
            ranks leave two items unordered.
        measurements: `id`, `value` and optionally that value's `std`, with any number of rows for
            an item. They add to the items' `value`. An error that is not stated is fitted from the
            repeats, and without any repeats such a value is exact.
        scores: columns of `items` that may say something of the value, on any scale, in either
            direction, and with gaps.
        groups: columns of `items` that group them. By default `group`, if there is one.
        bounds: `(low, high)`, which no value passes. Either may be `None`.
        calibration: an earlier fit or the path of a saved one, in place of a new fit.
        features: numeric columns of `items`, patterns such as `emb_*`, or one column of lists. They
            may have any scale, and gaps. Labels and answers then spread to similar items.
        smiles: a column of molecules, whose features RDKit computes. It needs the extra `chem`.
        text: a column of texts, whose features are their embeddings. It needs the extra `text`.
        text_model: an ONNX embedding model, as its name on the Hugging Face hub or as a folder.
            By default it is `Xenova/all-MiniLM-L6-v2`, which is downloaded on first use.

    Raises:
        InputError: for a table that cannot be used, or an option that is out of range.

    Warns:
        DataWarning: of a doubtful reference, and of a judge that cannot be trusted.

    >>> import numpy as np
    >>> import polars as pl
    >>> import rankrefine_jax as rr
    >>> truth, noise = np.random.default_rng(0).normal(size=(2, 60))
    >>> values = [*truth[:40], *[None] * 20]
    >>> items = pl.DataFrame({"id": range(60), "value": values, "dock": 0.2 * noise - truth})
    >>> result = rr.fit_table(items, scores="dock").table()
    >>> print(np.abs(result["refined"].to_numpy() - truth).max() < 0.8, result["status"][0])
    True reference
    """
    if isinstance(calibration, str | os.PathLike):
        calibration = TableCalibration.load(calibration)
    options = Options(
        score=scores,
        groups=groups,
        bounds=bounds,
        calibration=calibration,
        features=features,
        smiles=smiles,
        text=text,
        text_model=text_model,
    )
    with noting_warnings() as noted:
        inputs = from_sheet(items, comparisons, rankings, measurements)
        study = study_of(inputs, options)
        announce(study)
        solution = solved(study, calibration)
    return TableFit(items, inputs, solution, tuple(noted), calibration)
