"""A score read as the comparisons that it implies, for the methods that take nothing else."""

from dataclasses import replace

import numpy as np

from rankrefine_jax._data.study import Comparisons, Pairs, Study

_MOST_ANCHORS = 64


def with_scores(study: Study, scores: np.ndarray, name: str) -> Study:
    """Add the judge `name`, who compares every item with references spread over its scores.

    `scores` holds the queries' and then the references'. Which way they run is learned.
    """
    of_queries, of_references = np.split(scores, [study.n_queries])
    ranks = np.linspace(0, study.n_references - 1, min(study.n_references, _MOST_ANCHORS))
    anchors = np.argsort(of_references, kind="stable")[ranks.round().astype(int)]
    is_alone = not len(study.links)
    judges = (name,) if is_alone else (*study.judges, name)

    def answers(own: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each item, anchor and outcome, and a side that alternates: scores have none."""
        item = np.repeat(np.arange(len(own), dtype=np.int32), len(anchors))
        anchor = np.tile(anchors.astype(np.int32), len(own))
        outcome = (
            np.sign(own[:, None] - of_references[anchors]).astype(np.float32).ravel() + 1
        ) / 2
        return item, anchor, outcome, (item + anchor) % 2 == 0

    old = study.comparisons
    query, anchor, outcome, on_left = answers(of_queries)
    comparisons = Comparisons.of(
        np.append(old.query, query),
        np.append(old.reference, anchor),
        np.append(old.outcome, outcome),
        query_on_left=np.append(old.query_on_left, on_left),
        judge=np.append(old.judge, np.full_like(query, len(judges) - 1)),
    )

    item, anchor, outcome, on_left = answers(of_references)
    outcome[np.isin(item, anchors) & (item >= anchor)] = np.nan  # Two anchors meet once.
    pairs = Pairs.of(
        np.append(study.pairs.left, np.where(on_left, item, anchor)),
        np.append(study.pairs.right, np.where(on_left, anchor, item)),
        np.append(study.pairs.outcome, np.where(on_left, outcome, 1 - outcome)),
        judge=np.append(study.pairs.judge, np.full_like(item, len(judges) - 1)),
    )
    return replace(study, comparisons=comparisons, pairs=pairs, judges=judges)
