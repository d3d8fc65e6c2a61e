"""CSV and TSV as people save them."""

import os
import re
import threading
import unicodedata
from pathlib import Path

import pytest

from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._data import table
from rankrefine_jax._data.files import reading

pytestmark = pytest.mark.filterwarnings("error")


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


FORMS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": each_line(
        lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'
    ),
    "spaces": lambda text: text.replace(",", " , "),
    "title": lambda text: 'Plate 4; "run" 2, id\n\n' + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "trailing delimiters": each_line(lambda line: line + ",,"),
    "index column": lambda text: each_line(lambda line: "9," + line)(text)[1:],
    "capitals": header(str.upper),
    "wrapped extra header": header(lambda line: line + ',"note\n(free text)"'),
    "header repeated": lambda text: text + text.partition("\n")[0],
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "typographic minus": lambda text: text.replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("role", ["predictions", "references", "comparisons"])
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_file(form, role, clean, read, assert_clean):
    assert_clean(read(**{role: FORMS[form](clean[role])}))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(encoding, clean, read, assert_clean):
    content = clean["predictions"].encode(encoding)
    with pytest.raises(InputError, match=r"predictions.csv is not utf-8 text.*--encoding"):
        read(predictions=content)
    assert_clean(read(predictions=content, encoding=[f"predictions={encoding}"]))


def values(read, cells, delimiter, **options):
    rows = "".join(f'r{i}{delimiter}"{cell}"\n' for i, cell in enumerate(cells))
    inputs = read(
        references=f"id{delimiter}value\n{rows}", comparisons="left,right,outcome\n", **options
    )
    return inputs.study.reference_value.tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "decimal", "expected"),
    [
        (["1.234", "5"], ",", None, [1.234, 5]),
        (["1.234", "5.5"], ";", None, [1.234, 5.5]),
        (["1,234", "5,5"], ";", None, [1.234, 5.5]),
        (["1,234", "0,125"], ";", None, [1.234, 0.125]),
        (["1.234", "1.234,5"], ";", None, [1234, 1234.5]),
        (["1,234", "1,234,567.5"], ",", None, [1234, 1234567.5]),
        (["1 234,5", "1,5E-03"], ";", None, [1234.5, 0.0015]),
        (["1.234", "5"], ";", "comma", [1234, 5]),
        (["1.234", "5"], ";", "point", [1.234, 5]),
        (["1,234", "5"], ",", "point", [1234, 5]),
        (["1,234", "5"], ",", "comma", [1.234, 5]),
        (["1000000000.000001", "+.5"], ",", None, [1000000000.000001, 0.5]),
    ],
)
def test_numbers(cells, delimiter, decimal, expected, read):
    assert values(read, cells, delimiter, decimal=decimal and [f"references={decimal}"]) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "fault"),
    [
        (["5", "1.234"], ";", "'1.234' is ambiguous.*--decimal"),
        (["5", "1,234"], ";", "'1,234' is ambiguous"),
        (["5", "1,234"], ",", "'1,234' is ambiguous"),
        (["5.5", "1,234"], "\t", "'1,234' is ambiguous"),
        (["5,5", "1.234"], ";", "'1.234' is ambiguous"),
        (["5.5", "2,5"], ";", "'2,5' has the decimal mark ','"),
        (["5", "12 34"], ",", "not a finite number"),
        (["5", "45%"], ",", "not a finite number"),
        (["5", "3 mg"], ",", "not a finite number"),
        (["5", "inf"], ",", "not a finite number"),
        (["5", ""], ",", "is empty"),
    ],
)
def test_numbers_are_never_guessed(cells, delimiter, fault, read):
    with pytest.raises(InputError, match=rf"line 3 \(id 'r1'\), column 'value'.*{fault}"):
        values(read, cells, delimiter)


def test_another_column_settles_the_decimal_mark(read):
    inputs = read(predictions="id;prediction;std\nq;1,234;0,5\n", comparisons="left;right;winner")
    assert inputs.study.prediction.tolist() == [1.234]


def test_lines_are_numbered_as_in_an_editor(read):
    text = 'Title\n\nid,prediction, Std ,note\na,1,1,"two\nlines"\n\nb,2,-1,\n'
    with pytest.raises(InputError, match=r"line 7 \(id 'b'\), column 'Std': '-1' is negative"):
        _ = read(predictions=text).study


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("id,prediction\na,1,5\n", "line 2.*3 cells stand under a header of 2"),
        ('id,prediction\na,1\n"b,2\nc,3\n', "line 3: the row cannot be split"),
        ("id,prediction\na,1\nb,2\na,3\n", "line 4.*duplicate of the id in line 2"),
        ("id,prediction\nref-01,1\n", "is also in .*references.csv"),
        ("id,prediction,Prediction\na,1,2\n", "2 columns named 'prediction'"),
        ("Title\nid,guess\na,1\n", "no column 'prediction'.*'id', 'guess'.*--column prediction="),
        ("id,prediction\na,1\nb,2\nTotal,3\n", "line 4.*sums up the rows above"),
        ("\n \n", "is empty"),
    ],
)
def test_faults_are_named(text, fault, read):
    with pytest.raises(InputError, match=fault):
        _ = read(predictions=text).study


def test_an_item_may_be_called_total(clean, read):
    assert read(predictions=clean["predictions"] + "Total,4,1\n").study.n_queries == 7


def test_columns_can_be_mapped(clean, read, assert_clean):
    references = "A title\n" + clean["references"].replace("id,value", "Compound,log S")
    assert_clean(read(references=references, column=["value=log s", "references.id=compound"]))
    with pytest.raises(InputError, match="no column 'sigma'"):
        read(column=["std=sigma"])
    with pytest.raises(InputError, match="not understood"):
        read(column=["predictions.value=y"])


def test_further_columns_follow_the_study(read):
    inputs = read(
        predictions="id;prediction;logP;name\nb;1;0,5;Bee\na;2;1,5;Ay\n",
        references="name,id,value,logp\nSee,c,3,2.5\n",
        comparisons="left,right,outcome\n",
    )
    assert inputs.ids.to_list() == ["a", "b", "c"]
    assert inputs.numbers("logP").tolist() == [1.5, 0.5, 2.5]
    assert inputs.texts("name").tolist() == ["Ay", "Bee", "See"]
    with pytest.raises(InputError, match=r"line 2 \(id 'b'\), column 'name': 'Bee' is not a"):
        inputs.numbers("name")
    with pytest.raises(InputError, match="no column 'smiles'"):
        inputs.texts("smiles")


def test_unusable_comparisons_are_counted(clean, read, assert_clean):
    with pytest.warns(DataWarning) as caught:
        assert_clean(read(comparisons=clean["comparisons"] + "007,NA,1\n2,10,0\n2,2,1\n2,ref-01\n"))
    assert [str(warning.message).split(" /")[0] for warning in caught] == [
        "Left out 1 comparison with no answer:",
        "Left out 1 comparison of an item with itself:",
        "Left out 2 comparisons of two queries. The first:",
    ]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path, clean, read, assert_clean):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=(clean["predictions"], "utf-8")).start()
    assert_clean(read(predictions=pipe))


def test_limits(read, monkeypatch):
    monkeypatch.setitem(table.MAX_ROWS, "references", 11)
    with pytest.raises(InputError, match="more than 11 rows, the limit for references"):
        read()
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match=r"limit for a text file\. Save it as Parquet"):
        read()


@pytest.mark.parametrize("length", [200_000, 5_000_000])
def test_a_long_cell_in_another_column_stops_nothing(length, clean, read, assert_clean):
    text = clean["references"].replace("prediction\n", "prediction,synonyms\n")
    assert_clean(read(references=text.replace("\nref-02", f",{'x' * length}\nref-02")))


ROW_NAMES = {
    "pandas": lambda text: text[2:],
    "pandas, twice": lambda text: "Unnamed: 0" + text[2:],
    "write.csv": lambda text: re.sub(r"(?m)^([^,\n]*),", r'"\1",', text[2:]),
    "write.csv2": lambda text: text[2:].replace(",", ";").replace(".", ","),
    "write.table": lambda text: text[3:].replace(",", "\t"),
}


@pytest.mark.parametrize("role", ["predictions", "references"])
@pytest.mark.parametrize("form", ROW_NAMES)
def test_an_unnamed_first_column_gives_the_ids(form, role, clean, read, assert_clean):
    assert_clean(read(**{role: ROW_NAMES[form](clean[role])}))


def test_row_names_beside_a_single_column(read):
    inputs = read(predictions='"prediction"\n"a"\t1.5\n', comparisons="left,right,outcome")
    assert (inputs.ids[0], inputs.study.prediction.tolist()) == ("a", [1.5])


def test_row_numbers_are_not_preferred_to_a_column_that_could_be_the_ids(read):
    text = ",cid,prediction\n0,1,5\n1,0,7\n"
    with pytest.raises(InputError, match="both its unnamed column and 'cid'"):
        read(predictions=text)
    inputs = read(predictions=text, comparisons="left,right,outcome", column=["id=cid"])
    assert inputs.study.prediction.tolist() == [7, 5]


def test_a_file_with_only_a_header_is_the_one_blamed(read):
    with pytest.raises(InputError, match=r"^\S*predictions.csv has no rows"):
        _ = read(predictions="id,prediction\n").study


def test_rows_between_stray_quotes_are_not_lost(read):
    with pytest.raises(InputError, match="lines 37 to 47"):
        read(comparisons=Path(__file__).parent / "cases/stray-quotes/comparisons.tsv")


@pytest.mark.parametrize(
    ("role", "text", "lines"),
    [
        ("references", 'id,value,note\na,1,"\nb,2,"\nc,3,\n', "2 to 3"),
        ("references", 'note,id,value\n"x,a,1\n\ny",b,2\n', "2 to 4"),
        ("references", 'id;value;note\ra;1,5;"x\rb;<3\rc;;5 in"\r', "2 to 4"),
        ("predictions", 'id,prediction,"note\na,1,x"\nb,2,y\n', "1 to 2"),
        ("comparisons", 'left,right,winner,why\na,b,a,"so\nc,d,d,no"\n', "2 to 3"),
        ("comparisons", 'left,right,outcome,why\na,b,1,"so\nc,d,Tie\ne,f,,"\n', "2 to 4"),
    ],
)
def test_stray_quotes_are_found_in_any_table(role, text, lines, read):
    with pytest.raises(InputError, match=f"lines {lines}: quotes join"):
        read(**{role: text})


@pytest.mark.parametrize("role", ["references", "comparisons"])
@pytest.mark.parametrize(
    "note",
    [
        "Dear all,\nit is polar, small, and, I think, a salt.\nRegards,",
        "2,4-dinitrophenol\n1,3-dimethylxanthine\nN,N,N-trimethylglycine",
        "The table says:\n1,2,1\nwhich is\nall that I know",
    ],
)
def test_a_cell_may_have_several_lines(role, note, clean, read, assert_clean):
    top, *rows = clean[role].splitlines()
    assert_clean(read(**{role: "\n".join([f"{top},note", *(f'{r},"{note}"' for r in rows)])}))
