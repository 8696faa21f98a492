"""What a run runs on: the precision that suits it, and the record of it."""

import ctypes
import functools
import platform
import re
import shutil
import subprocess
import warnings
from importlib.metadata import version
from pathlib import Path

import lightning as L
import torch
import torch.distributed as dist

from .. import __version__
from ..internals import cpu_has_bf16
from ..storage.run_folder import Results
from .accelerators import cuda_is_usable


def best_precision(accelerator: object) -> str:
    """Choose bf16 where it is native. Emulated, it is several times slower than fp32."""
    if accelerator != "cpu" and cuda_is_usable():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = cpu_has_bf16()  # never on a Mac with MPS
    return "bf16-mixed" if native and accelerator != "mps" else "32-true"


def use_true_fp32() -> None:
    """cuDNN would round fp32 to TF32, and evaluation must agree on any machine."""
    with warnings.catch_warnings(action="ignore"):  # torch 2.9 calls this setting deprecated
        torch.backends.cudnn.allow_tf32 = False


def reuse_freed_memory() -> None:
    """glibc hands large tensors back to the system after each step, and faulting them in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, -1)  # never shrink the heap
        mallopt(m_mmap_max, 0)  # take even large blocks from it


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.processor() or 'CPU'} ({torch.backends.cpu.get_cpu_capability()})"


def describe(trainer: L.Trainer) -> Results:
    """Everything besides the settings that decides the last bits of a result."""
    return {
        "device": device_name(trainer.strategy.root_device),
        "devices": trainer.world_size,
        "threads": torch.get_num_threads(),
        "precision": trainer.precision,
        "compiled": trainer.lightning_module.hparams["compile"],
        "torch": str(torch.__version__),
    }


def software() -> Results:
    versions = {name: version(name) for name in ("torch", "torchvision", "lightning", "torchmetrics")}
    commit = None
    if shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
    return {
        "versions": {"package": __version__, "python": platform.python_version(), **versions},
        "git_commit": commit or None,
    }


def sum_in_rank_order(state, bucket):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
    """A DDP hook. DDP regroups gradients after its first step, which reorders a sum of three or more.

    DDP accepts only the real types as annotations, and a torch built without distributed support lacks them.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    work = dist.all_gather(parts, bucket.buffer(), async_op=True)
    return work.get_future().then(lambda _: functools.reduce(torch.add, parts) / len(parts))


def largest_on_any_device(trainer: L.Trainer, numbers: list[int]) -> list[int]:
    """Each number's maximum over the devices. All of them must call this together."""
    if trainer.world_size == 1:
        return numbers
    reduced = torch.tensor(numbers, device=trainer.strategy.root_device)
    dist.all_reduce(reduced, dist.ReduceOp.MAX)
    return reduced.tolist()


def may_wait(trainer: L.Trainer) -> bool:
    """Reading a value, or agreeing with other devices, makes a GPU wait. So there it is done at few steps."""
    return trainer.strategy.root_device.type == "cpu" or trainer.global_step % (trainer.log_every_n_steps or 50) == 0  # type: ignore[attr-defined]


class CpuTuning(L.Callback):
    """Sets a CPU up for fast steps, and for sums that don't depend on when the run was stopped."""

    def on_fit_start(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        if model.device.type == "cpu":
            reuse_freed_memory()
            if trainer.world_size > 2:
                trainer.strategy.model.register_comm_hook(None, sum_in_rank_order)  # type: ignore[union-attr, operator]
