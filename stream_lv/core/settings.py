"""The base of every stage's and node's settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen, checked settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
