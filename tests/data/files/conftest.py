from pathlib import Path

import pytest

from rankrefine_jax._cli.files import read_inputs

CLEAN = Path(__file__).parent / "cases" / "clean"
ROLES = ("predictions", "references", "comparisons")


@pytest.fixture
def clean():
    """The text of each clean table."""
    return {role: (CLEAN / f"{role}.csv").read_text("utf-8") for role in ROLES}


@pytest.fixture
def read(tmp_path):
    """Reads the clean tables, with any of them replaced by a path, by text or by bytes."""

    def read(**given):
        paths = {role: CLEAN / f"{role}.csv" for role in ROLES}
        for role in set(ROLES) & set(given):
            content = given.pop(role)
            paths[role] = content if isinstance(content, Path) else tmp_path / f"{role}.csv"
            if not isinstance(content, Path):
                paths[role].write_bytes(content.encode() if isinstance(content, str) else content)
        return read_inputs(
            paths["predictions"], paths["references"], [paths["comparisons"]], **given
        )

    return read


@pytest.fixture
def assert_clean(read):
    """Checks that inputs hold exactly what the clean tables do."""

    def contents(study):
        return [
            study.prediction.tolist(),
            study.std.tolist(),
            study.reference_value.tolist(),
            study.reference_prediction.tolist(),
            [array.tolist() for array in vars(study.comparisons).values()],
            [array.tolist() for array in vars(study.pairs).values()],
        ]

    def check(inputs):
        assert contents(inputs.study) == contents(read().study)

    return check
