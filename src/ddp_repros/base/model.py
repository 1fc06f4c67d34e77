"""The base of every validated, frozen value."""

import json
import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ddp_repros.base.errors import UserError

Device = Literal["cpu", "cuda"]
Backend = Literal["gloo", "nccl"]
Outcome = Literal["pass", "fail", "error", "skip"]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, data: Any, place: object) -> Self:
        """Validate outside input; a fault names `place` and the key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # A misspelt key also shows as a missing one; the misspelling is the cause.
            fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            # Where a key takes several types, pydantic puts the type's name among the keys.
            key = ".".join(str(part) for part in fault["loc"] if not re.match(r"constrained-|tuple\[", str(part)))
            problem = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            raise UserError(": ".join(filter(None, [str(place), key, problem.removeprefix("Value error, ")]))) from None

    def as_json(self) -> str:
        """Unlike pydantic's own, this takes a path that is not UTF-8."""
        return json.dumps(self.model_dump(), default=str)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
