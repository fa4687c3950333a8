import pytest

from stream_lv.core.acquisition import PatientData
from stream_lv.errors import InputError
from stream_lv.pipeline.case_metadata import CaseMetadata, read_case_table

INPUTS = ["a/IM1.dcm", "Zoë.dcm"]


@pytest.mark.parametrize(
    "text",
    [
        "input,label,height_cm,weight_kg,sex\na/IM1.dcm,P 1,170,80.5,F\nZoë.dcm\n",
        "\ufeffInput; Label;Height_cm;weight_kg;sex;\r\n"
        "a\\IM1.dcm; P 1 ;170;80,5;female;\r\n;;;\r\nZoe\u0308.dcm\r\n",
        'sex\tinput\tlabel\theight_cm\tweight_kg\nf\t./a/IM1.dcm\t"P 1"\t170\t80.5\n\tZoë.dcm',
    ],
)
def test_tables_as_spreadsheets_save_them_give_the_same_cases(tmp_path, text):
    (path := tmp_path / "cases.csv").write_bytes(text.encode())
    expected = {"a/IM1.dcm": CaseMetadata("P 1", PatientData(1.7, 80.5, "F")), "Zoë.dcm": CaseMetadata()}
    assert read_case_table(path, INPUTS) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "Expected input"),
        (b"input,height\n", "height_cm"),
        (b"input,height_cm\na/IM1.dcm,1.75", "row 2: height_cm is '1.75'"),
        (b"input,weight_kg\na/IM1.dcm,80,5", "no column name"),
        (b"input,weight_kg\na/IM1.dcm,nan", "weight_kg"),
        (b"input,sex\na/IM1.dcm,1", "sex is '1'"),
        (b"input\nIM1.dcm", "not a recording's path"),
        (b"input\na/IM1.dcm\na/IM1.dcm", "twice"),
        ("input\nZoë.dcm".encode("cp1252"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, message):
    (path := tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_case_table(path, INPUTS)
