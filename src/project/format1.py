"""The migration from format 1: what its checkpoints lack, and the rules that its runs go on by."""

from typing import Any


def migrate(contents: dict[str, Any]) -> dict[str, Any]:
    return contents | {"spec": contents["spec"] | {"as_given": True}}
