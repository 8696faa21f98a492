"""The checkpoint format: tensors, primitives and short names, never code or an import path."""

import pickle
import zipfile
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path, PosixPath, WindowsPath
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from . import format1
from .errors import InputError, require
from .files import replacing
from .spec import Spec

FORMAT = 2  # to change the format, raise this and migrate the older ones in `read`


@dataclass
class Saved:
    path: Path
    contents: dict[str, Any]
    spec: Spec
    model: dict[str, Any]  # constructor arguments
    data: dict[str, Any]  # likewise; empty if it was trained with other loaders than ImageData's

    @property
    def seen(self) -> dict[str, Any] | None:
        """The record of the pictures that it trained on, as data/seen.py describes it."""
        return self.contents.get("seen")

    def net_weights(self) -> dict[str, torch.Tensor]:
        weights = self.contents["state_dict"]
        return {key.removeprefix("net."): value for key, value in weights.items() if key.startswith("net.")}


def stamp(contents: dict[str, Any], spec: Spec, seen: dict[str, Any] | None, data: Any) -> None:
    """Add to Lightning's dictionary what it takes to build the model and its data again."""
    contents.update(format=FORMAT, spec=asdict(spec), seen=seen)
    if data:  # None with other loaders than ImageData's
        contents.update(data.provenance())


def require_spec(contents: dict[str, Any], spec: Spec) -> None:
    """Weights that a Trainer loads into a model must have been trained on that model's classes and input."""
    for name in ("classes", "image_size", "mean", "std"):
        then, now = contents["spec"][name], getattr(spec, name)
        require(then == now, f"The checkpoint has the {name} {then}, and this model {now}. Use load_from_checkpoint.")


def read(path: str | PathLike[str]) -> Saved:
    path = Path(path).expanduser()
    contents = _unpickle(path)
    foreign = f"{path} is not a checkpoint of this project"
    require(isinstance(contents, dict) and isinstance(contents.get("format"), int), f"{foreign}.")
    require(
        contents["format"] <= FORMAT,
        f"{path} has the newer format {contents['format']}, and this code reads up to {FORMAT}. Update the code.",
    )
    try:
        if contents["format"] == 1:
            contents = format1.migrate(contents) | {"format": FORMAT}
        data = dict(contents["datamodule_hyper_parameters"]) if "data_fingerprint" in contents else {}
        saved = Saved(path, contents, Spec(**contents["spec"]), dict(contents["hyper_parameters"]), data)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{foreign}: its settings are incomplete ({error}).") from error
    for name, value in (saved.model | data).items():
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
        with torch.serialization.safe_globals([PosixPath, WindowsPath]):  # other DataModules' settings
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

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read(Path(path)).contents
