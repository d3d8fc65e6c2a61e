"""Whatever a file holds, reading it gives the right result or a clear error."""

import csv
import io
import json
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from rankrefine_jax import InputError
from rankrefine_jax._data.files.writing import write_table

pytestmark = pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
examples = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])

ROLES = st.sampled_from(["predictions", "references", "comparisons"])
DELIMITERS = st.sampled_from(",;\t|")


def with_notes(text, notes, position):
    rows = [line.split(",") for line in text.splitlines()]
    notes = ["note", *notes, *[""] * len(rows)]
    return [[*row[:position], n, *row[position:]] for row, n in zip(rows, notes, strict=False)]


@examples
@given(
    role=ROLES,
    notes=st.lists(st.text(" \"'\\,;|\t\r\n\0xé\u2028", max_size=8), max_size=6),
    position=st.integers(0, 3),
    form=DELIMITERS | st.just("json"),
)
def test_no_text_in_another_column_changes_the_result(
    role, notes, position, form, tmp_path, clean, read, assert_clean
):
    # Lines of a cell that hold delimiters may look like rows, and then get a message.
    assume(not any(form in note and {"\r", "\n"} & set(note) for note in notes))
    header, *rows = with_notes(clean[role], notes, position)
    path = tmp_path / ("table.jsonl" if form == "json" else "table.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        if form == "json":
            records = (dict(zip(header, row, strict=True)) for row in rows)
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        else:
            csv.writer(file, delimiter=form, quoting=csv.QUOTE_ALL).writerows([header, *rows])
    assert_clean(read(**{role: path}))


@examples
@given(
    role=ROLES,
    notes=st.lists(st.sampled_from(["", "ok", '"', '"so', 'so"', '""', '"a" b']), max_size=6),
    position=st.integers(0, 3),
    delimiter=DELIMITERS,
)
def test_quotes_that_nobody_escaped_never_lose_a_row(
    role, notes, position, delimiter, clean, read, assert_clean
):
    text = "\n".join(map(delimiter.join, with_notes(clean[role], notes, position)))
    with suppress(InputError):
        assert_clean(read(**{role: text}))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@examples
@given(role=ROLES, at=st.floats(0, 1), cut=st.integers(0, 9), patch=st.binary(max_size=4))
def test_damage_gives_a_result_or_an_error_that_names_a_file(
    suffix, role, at, cut, patch, tmp_path, clean, read
):
    path, frame = tmp_path / f"{role}.{suffix}", pl.read_csv(io.StringIO(clean[role]))
    frame.write_ndjson(path) if suffix == "jsonl" else write_table(frame, path)
    content = path.read_bytes()
    start = int(at * len(content))
    path.write_bytes(content[:start] + patch + content[start + cut :])
    try:
        study, message = read(**{role: path}).study, None
    except InputError as error:
        study, message = None, str(error)
    if study:
        assert ((study.comparisons.outcome >= 0) & (study.comparisons.outcome <= 1)).all()
    else:
        assert any(f"{name}." in message for name in clean)
