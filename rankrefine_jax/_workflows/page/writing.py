"""Gather what a page shows, and fill its template."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rankrefine_jax import __version__
from rankrefine_jax._data.files.atomic import replacing
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import logger
from rankrefine_jax._workflows.calibrated.means import MOST_COMPARED
from rankrefine_jax._workflows.calibrated.measuring import worth_measuring
from rankrefine_jax._workflows.calibrated.report import Assessment
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.page.checks import checks_of, verdict_of
from rankrefine_jax._workflows.page.descriptions import describe
from rankrefine_jax._workflows.page.formats import FILTERS
from rankrefine_jax._workflows.page.leaderboard import board_of
from rankrefine_jax._workflows.page.picks import picks_of
from rankrefine_jax._workflows.page.request import Request

_USUAL_PICKS, _TO_MEASURE = 10, 5


def write_page(
    path: Path,
    inputs: Inputs,
    solution: SolvedStudy,
    assessment: Assessment,
    request: Request,
    warnings: Sequence[str],
) -> None:
    html = render(content_of(inputs, solution, assessment, request, warnings))
    with replacing(path) as partial:
        partial.write_text(html, "utf-8")
    logger.info("Wrote the page to %s.", path)


def content_of(
    inputs: Inputs,
    solution: SolvedStudy,
    assessment: Assessment,
    request: Request,
    warnings: Sequence[str],
) -> dict[str, Any]:
    """The template's variables."""
    study, by, report = solution.study, request.means_by, assessment.report
    usual = min(_USUAL_PICKS, max(study.n_queries // 2, 1))
    options = Options(
        level=request.level,
        threshold=request.threshold,
        top=min(request.top or usual, max(study.n_queries, 1)),
        lower_is_better=request.criteria.lower_is_better,
    )
    picks = picks_of(inputs, solution, options, request) if request.top or not by else None
    to_measure = []  # Beside picks, a second list of items would only confuse.
    if by and not picks and len(study.groups[by].names) <= MOST_COMPARED:
        queries = worth_measuring(solution, _TO_MEASURE, Options(), by)
        to_measure = describe(inputs, queries, request.description, pictures=False)
    checks = checks_of(solution, assessment)
    return {
        "request": request,
        "top": options.top,
        "n_queries": study.n_queries,
        "n_references": study.n_references,
        "n_comparisons": len(study.links),
        "judges": [study.judges[code] for code in np.unique(study.links.judge)],
        "scores": list(study.scores),
        "content": study.content.columns,
        "is_reused": solution.fit.is_reused,
        "verdict": verdict_of(solution, checks, report),
        "board": board_of(solution, by, options) if by else None,
        "picks": picks,
        "checks": checks,
        "report": report,
        "forecasts": report.forecasts_of_means.get(by, ()) if by else report.forecasts,
        "warnings": list(dict.fromkeys(warnings)),
        "to_measure": to_measure,
    }


def render(content: dict[str, Any]) -> str:
    return _template().render(content, version=__version__)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(FILTERS)
    return environment.get_template("page.html")
