"""The checkpoint format: tensors, primitives and short names, never code or an import path."""

import pickle
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path, PosixPath, WindowsPath

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from ..checks import RISING_PAIR, Options, is_plain
from ..errors import InputError, require, require_known
from ..spec import Spec
from ..tasks import MultiLabel
from .files import replacing
from .migrations import FORMAT, Contents, migrate

MapLocation = torch.device | str | int | Callable[..., object] | dict[str, str] | None  # as torch.load takes it


@dataclass
class Checkpoint:
    path: Path
    contents: Contents
    spec: Spec
    model: Options  # Classifier's arguments
    data: Options  # ImageData's arguments, or none if the model was trained with other loaders

    @property
    def trained_images(self) -> Contents | None:
        """The record that data/trained_images.py describes."""
        return self.contents.get("seen")

    def data_options(self, source: str | None) -> Options:
        """ImageData's arguments for a source, by default its own. The images' folder belongs to its own table."""
        is_its_own = source is None or self.data.get("source") in (source, str(Path(source).expanduser().resolve()))
        return self.data if is_its_own or not self.data else self.data | {"images": None, "source": source}

    def take_pixel_range(self, pixel_range: Sequence[float] | None) -> None:
        """Let a model that was trained on 8 bits read deeper files."""
        if pixel_range is None:
            return
        RISING_PAIR.apply("--data.pixel_range", pixel_range)
        own, given = self.spec.pixel_range, tuple(pixel_range)
        require(own in (None, given), f"--data.pixel_range can't change after training: the checkpoint has {own}.")
        self.spec = replace(self.spec, pixel_range=given)

    @property
    def thresholds(self) -> dict[str, float]:
        return self.contents.get("thresholds", {})

    def take_thresholds(self, given: Mapping[str, float]) -> None:
        """They are added to those that an exported model has."""
        for name, value in given.items():
            require_known("class for a threshold", name, self.spec.classes)
            require(isinstance(value, Real) and 0 <= value <= 1, f"{name}'s threshold is from 0 to 1, not {value!r}.")
        self.contents["thresholds"] = self.thresholds | {name: float(value) for name, value in given.items()}
        require(
            self.spec.task == MultiLabel.name or len(self.thresholds) < len(self.spec.classes),
            "Leave one class without a threshold, for the images that reach none.",
        )

    def describe(self) -> str:
        return f"Checkpoint: {self.path}" + f"\n{self.describe_thresholds()}" * bool(self.thresholds)

    def describe_thresholds(self) -> str:
        return f"Thresholds: {', '.join(f'{name}={value:g}' for name, value in self.thresholds.items())}"

    def net_weights(self) -> dict[str, torch.Tensor]:
        weights = self.contents["state_dict"]
        return {key.removeprefix("net."): value for key, value in weights.items() if key.startswith("net.")}

    def device(self, map_location: MapLocation) -> torch.device:
        """Where torch.load would put the weights. For a function or a dictionary, only loading them tells."""
        if callable(map_location) or isinstance(map_location, dict):
            return _unpickle(self.path, map_location)["state_dict"]["temperature"].device
        return torch.device("cpu" if map_location is None else map_location)


def stamp(contents: Contents, spec: Spec) -> None:
    contents.update(format=FORMAT, spec=asdict(spec))


def require_spec(contents: Contents, spec: Spec) -> None:
    """Weights that a Trainer loads into a model must have been trained on that model's classes and input."""
    for name in ("task", "classes", "image_size", "mean", "std"):
        then, now = getattr(Spec(**contents["spec"]), name), getattr(spec, name)
        require(then == now, f"The checkpoint has the {name} {then}, and this model {now}. Use load_from_checkpoint.")


def read(path: str | PathLike[str]) -> Checkpoint:
    path = Path(path).expanduser()
    contents = _unpickle(path)
    foreign = f"{path} is not a checkpoint of this project"
    require(isinstance(contents, dict) and isinstance(contents.get("format"), int), f"{foreign}.")
    require(
        contents["format"] <= FORMAT,
        f"{path} has the newer format {contents['format']}, and this code reads up to {FORMAT}. Update the code.",
    )
    try:
        contents = migrate(contents)
        data = dict(contents["datamodule_hyper_parameters"]) if "data_fingerprint" in contents else {}
        saved = Checkpoint(path, contents, Spec(**contents["spec"]), dict(contents["hyper_parameters"]), data)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{foreign}: its settings are incomplete ({error}).") from error
    for name, value in (saved.model | data).items():
        require(is_plain(value), f"{foreign}: its setting {name!r} is not a plain value.")
    if not Path(data.get("root", "")).exists():  # it was trained on another machine
        del data["root"]
    return saved


def _unpickle(path: Path, map_location: MapLocation = "cpu") -> Contents:
    with path.open("rb") as file:
        start = file.read(2)
    require(b"PK".startswith(start), f"{path} is not a checkpoint of this project.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load doesn't check the CRCs
            require(archive.testzip() is None, f"{path} is damaged: a checksum in it is wrong.")
        with torch.serialization.safe_globals([PosixPath, WindowsPath]):  # other DataModules' settings
            return torch.load(path, map_location, weights_only=True)  # type: ignore[arg-type]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is truncated or damaged.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} holds Python objects, which could run code, so it was not opened.") from error
    except RuntimeError as error:
        raise InputError(f"{path} is not a checkpoint of this project.") from error


def write(contents: Contents, path: Path) -> None:
    with replacing(path, binary=True) as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch hides a full disk behind a failed assertion
            if isinstance(error.__context__, OSError):
                raise OSError(f"Could not save {path}: {error.__context__.strerror}") from error
            raise


class SafeCheckpointIO(TorchCheckpointIO):
    """The stock class writes to the system's temporary folder, and a move from there is not atomic."""

    def save_checkpoint(self, checkpoint: Contents, path: str | Path, storage_options: object = None) -> None:
        write(checkpoint, Path(path))

    def load_checkpoint(self, path: str | Path, *args: object, **kwargs: object) -> Contents:
        return read(Path(path)).contents
