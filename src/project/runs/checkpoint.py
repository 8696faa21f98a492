"""The checkpoint format: tensors, primitives and short names, never code or an import path."""

import pickle
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..errors import InputError, require
from ..files import replacing
from ..spec import Spec

FORMAT = 1  # to change the format, raise this and migrate the older ones in `read`


@dataclass
class Saved:
    path: Path
    contents: dict[str, Any]
    spec: Spec
    model: dict[str, Any]  # constructor arguments
    data: dict[str, Any]


def read(path: Path) -> Saved:
    contents = _unpickle(path)
    foreign = f"{path} is not a checkpoint of this project"
    require(isinstance(contents, dict) and isinstance(contents.get("format"), int), f"{foreign}.")
    require(
        contents["format"] <= FORMAT,
        f"{path} has the newer format {contents['format']}, and this code reads up to {FORMAT}. Update the code.",
    )
    try:
        model, data = dict(contents["hyper_parameters"]), dict(contents["datamodule_hyper_parameters"])
        saved = Saved(path, contents, Spec(**contents["spec"]), model, data)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{foreign}: its settings are incomplete ({error}).") from error
    for name, value in (model | data).items():
        require(_is_plain(value), f"{foreign}: its setting {name!r} is not a plain value.")
    if not Path(data.get("root", "")).exists():  # it was trained on another machine
        del data["root"]
    return saved


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(2)
    require(b"PK".startswith(start), f"{path} is not a checkpoint of this project.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load doesn't check the CRCs
            require(archive.testzip() is None, f"{path} is damaged: a checksum in it is wrong.")
        return torch.load(path, map_location="cpu", weights_only=True)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is truncated or damaged.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} holds Python objects, which could run code, so it was not opened.") from error
    except RuntimeError as error:
        raise InputError(f"{path} is not a checkpoint of this project.") from error


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)


def write(contents: dict[str, Any], path: Path) -> None:
    with replacing(path, binary=True) as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch hides a full disk behind a failed assertion
            if isinstance(error.__context__, OSError):
                raise OSError(f"Could not save {path}: {error.__context__.strerror}") from error
            raise


class SafeCheckpointIO(TorchCheckpointIO):
    """The stock class writes to the system's temporary folder, and a move from there is not atomic."""

    def __init__(self, spec: Spec, seed: int, fingerprint: str) -> None:
        self.stamp = {"format": FORMAT, "spec": asdict(spec), "seed": seed, "data_fingerprint": fingerprint}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write(checkpoint | self.stamp, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read(Path(path)).contents
