"""What all tables of a configuration share."""

import difflib
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from .values import one_of


class KeyFault(ValueError):
    """A fault that a whole table finds in one of its keys."""

    def __init__(self, key: str, text: str) -> None:
        super().__init__(f"{key}: {text}")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    heading: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded: dict[str, Any] = {}
        for written, value in table.items():
            key = str(written).strip().lower().replace("-", "_")
            if key not in cls.model_fields:
                raise KeyFault(written, f"unknown key. {cls._suggestion(key)}")
            if key in folded:
                raise KeyFault(written, "given twice, in different spellings. Remove one")
            folded[key] = value
        return folded

    @classmethod
    def _suggestion(cls, key: str) -> str:
        for table in Table.__subclasses__():
            if table.heading and key in table.model_fields:
                return f"Move it under {table.heading}"
        if nearest := difflib.get_close_matches(key, cls.model_fields, n=1):
            return f'Did you mean "{nearest[0]}"?'
        return f"Use one of: {', '.join(cls.model_fields)}"

    def _derive(self, key: str, value: Any) -> None:
        # Not marked as set, so that a dump with `exclude_unset` derives it afresh.
        self.__dict__[key] = value


class Document(Table):
    """A whole file. A release that changes what a key means will ask for a higher `format`."""

    format: Annotated[int, one_of(1)] = 1

    @model_validator(mode="before")
    @classmethod
    def _format_is_known(cls, table: Any) -> Any:
        # Ahead of the other keys, which a later format may have too.
        written = table.get("format") if isinstance(table, dict) else None
        if isinstance(written, int) and written > 1:
            raise KeyFault("format", f"{written} is not supported. Install a newer rocetx")
        return table
