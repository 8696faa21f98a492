"""The record of trained pictures, for a checkpoint from before there were records."""

import io
from contextlib import redirect_stdout, suppress
from pathlib import Path

from ..checkpoint import Saved
from ..errors import InputError
from . import seen
from .datamodule import ImageData


def recover_record(saved: Saved, source_at_hand: str) -> seen.Record | None:
    """A checkpoint's record. One that has none gets it from its data, if that is still as it was."""
    source = saved.data.get("source", "")
    if saved.seen is None and source and (source == source_at_hand or Path(source).is_absolute()):
        with suppress(InputError), redirect_stdout(io.StringIO()):
            data = ImageData(**saved.data)
            data.load(saved.spec)
            if data.fingerprint == saved.contents["data_fingerprint"]:
                saved.contents["seen"] = data.record_training()
    if saved.seen is None:
        print(seen.NO_RECORD)
    return saved.seen
