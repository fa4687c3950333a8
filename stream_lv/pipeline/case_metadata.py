"""A case's label and body data, from command options or from a CSV of cases."""

import csv
import io
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from stream_lv.core.acquisition import PatientData
from stream_lv.core.settings import Settings
from stream_lv.errors import InputError

MAX_FILE_BYTES = 64 << 20
_SEX_CODES = {"m": "M", "male": "M", "f": "F", "female": "F"}
_DecimalComma = BeforeValidator(lambda value: value.replace(",", ".") if isinstance(value, str) else value)


class _CaseFields(Settings):
    label: Annotated[str, Field(max_length=200)] | None = None
    height_cm: Annotated[float, Field(ge=20, le=275), _DecimalComma] | None = None
    weight_kg: Annotated[float, Field(ge=0.3, le=650), _DecimalComma] | None = None
    sex: Annotated[Literal["M", "F"], BeforeValidator(lambda text: _SEX_CODES.get(text.lower()))] | None = (
        None
    )
    age_years: Annotated[float, Field(ge=0, le=125), _DecimalComma] | None = None


@dataclass(frozen=True)
class CaseMetadata:
    """What the user states about a case. Each value that is not None overrides the recording's own."""

    label: str | None = None
    patient: PatientData = PatientData()  # noqa: RUF009

    def to_summary_fields(self) -> dict[str, Any]:
        return {"label": self.label, "patient_overrides": self.patient}

    def with_defaults(self, defaults: CaseMetadata) -> CaseMetadata:
        given = {key: value for key, value in vars(self.patient).items() if value is not None}
        return CaseMetadata(self.label or defaults.label, PatientData(**vars(defaults.patient) | given))


def parse_case_metadata(values: Mapping[str, Any], prefix: str = "") -> CaseMetadata:
    """Validate `label`, `height_cm`, `weight_kg`, `sex` and `age_years`. `prefix` starts an error message."""
    try:
        fields = _CaseFields(**{key: value for key, value in values.items() if value not in (None, "")})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        raise InputError(f"{prefix}{key} is {values[key]!r}: {first['msg']}") from None
    height_m = fields.height_cm and fields.height_cm / 100
    return CaseMetadata(fields.label, PatientData(height_m, fields.weight_kg, fields.sex, fields.age_years))


def read_case_table(path: Path, input_names: Collection[str]) -> dict[str, CaseMetadata]:
    """The rows of a CSV by their `input`, which must be one of `input_names`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds {MAX_FILE_BYTES >> 20} MB, the limit for a table of cases")
    try:
        text = path.read_text(encoding="utf-8-sig")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)  # Excel uses ; in many locales
        header, *rows = list(csv.reader(io.StringIO(text), delimiter=delimiter)) or [[]]
    except (UnicodeError, csv.Error) as error:
        raise InputError(f'{path} is not CSV text in UTF-8 ({error}). Save it as "CSV UTF-8".') from None
    columns = [name.strip().lower() for name in header]
    allowed, named = ["input", *_CaseFields.model_fields], list(filter(None, columns))
    if "input" not in named or not set(named) <= set(allowed) or len(set(named)) < len(named):
        raise InputError(
            f"{path} has the columns {', '.join(named) or '(none)'}. "
            f"Expected input, and any of {', '.join(allowed[1:])}, each once."
        )
    names = {_normalize_name(name): name for name in input_names}
    cases: dict[str, CaseMetadata] = {}
    for row_number, row in enumerate(rows, 2):
        cells, prefix = [cell.strip() for cell in row], f"{path}, row {row_number}: "
        values = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
        if len(values) < sum(map(bool, cells)):
            raise InputError(f"{prefix}a value has no column name. Put values with commas in quotes.")
        if values:
            given_name = values.pop("input", "")
            if (name := names.get(_normalize_name(given_name))) is None:
                raise InputError(f"{prefix}{given_name!r} is not a recording's path within the study")
            if name in cases:
                raise InputError(f"{prefix}{given_name!r} is listed twice")
            cases[name] = parse_case_metadata(values, prefix)
    return cases


def _normalize_name(name: str) -> str:
    """Undo differences in path separators and Unicode form, and the apostrophe that `batch.csv` may add."""
    return (
        unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("'").removeprefix("./").strip("/")
    )
