"""Choosing a device that works, and saying what would work better."""

import os
import shutil
import sys
from functools import cache

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from ..errors import InputError, require


@cache  # so that it is said once
def cuda_is_usable() -> bool:
    """Lightning would pick any card that the driver lists, and fail in its first kernel."""
    if torch.version.cuda is None and torch.version.hip is None:
        if shutil.which("nvidia-smi"):
            _advise("There is an NVIDIA card, but this torch is a CPU build. Get a CUDA build from pytorch.org.")
        return False
    if not torch.cuda.device_count():
        return False
    if not torch.cuda.is_available():
        _advise(f"The NVIDIA driver doesn't work with this torch's CUDA {torch.version.cuda}; it may be too old.")
        return False
    major, minor = torch.cuda.get_device_capability()
    built_for = [int("".join(filter(str.isdecimal, arch))) for arch in torch.cuda.get_arch_list() if "_" in arch]
    if torch.version.cuda and built_for and 10 * major + minor < min(built_for):
        _advise(f"This torch has no kernels for the {torch.cuda.get_device_name()}. An older CUDA build of it may.")
        return False
    return True


def _advise(reason: str) -> None:
    print(f"{reason} Running on the CPU.", file=sys.stderr)


def best_device(name: str = "auto") -> torch.device:
    """CUDA, Apple's MPS or the CPU, in that order, or the device that is named."""
    if name == "auto":
        return torch.device("cuda" if cuda_is_usable() else "mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Can't use the device {name}: {str(error).splitlines()[0]}") from error


def cluster_plugins(devices: object, nodes: int) -> list[LightningEnvironment]:
    """Under SLURM, Lightning expects srun to have started one process for each device."""
    if not SLURMEnvironment.detect() or "TORCHELASTIC_RUN_ID" in os.environ:
        return []
    tasks = int(os.environ["SLURM_NTASKS"])
    if nodes == 1 and (tasks == 1 or "SLURM_STEP_ID" not in os.environ):  # this is the only process, as on a desktop
        return [LightningEnvironment()]
    count = len(devices) if isinstance(devices, list) else int(str(devices)) if str(devices).isdecimal() else None
    require(
        count is None or count * nodes == tasks,
        f"SLURM started {tasks} task(s), for {count} device(s) on each of {nodes} node(s). Make --ntasks-per-node "
        "equal to --trainer.devices, and --nodes to --trainer.num_nodes.",
    )
    return []
