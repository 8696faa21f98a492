"""The command table. A command's module is imported only when it runs, so that --help is instant."""

import argparse
import importlib
import os
import signal
import sys
from pathlib import Path

from . import __version__, collector_paused
from .errors import PROGRAM, Diverged, InputError, shell_line
from .logs.metrics import interval_of
from .runs.signals import handling
from .storage.run_folder import Run

WIDE_INTERVAL = 0.1

# name: (the module that has a function of that name, one line of help)
COMMANDS = {
    "fit": ("cli", "train a model, or resume a run"),
    "validate": ("cli", "score a checkpoint on the validation split"),
    "test": ("cli", "score a checkpoint on the test split, or on a new labelled folder"),
    "predict": ("cli", "classify image files"),
}
if (Path(__file__).parent / "extras" / "__init__.py").exists():
    COMMANDS |= {
        "export": ("extras.export", "write a model as one ONNX file, or as a small checkpoint"),
        "serve": ("extras.serve", "try a model in a browser, or call it over HTTP"),
        "report": ("extras.report", "write a page that shows what a run gets wrong"),
        "audit": ("extras.audit", "find wrong labels, copies and odd images in a data set"),
        "compare": ("extras.compare", "print a table of runs"),
        "crossval": ("extras.crossval", "score every image by k-fold cross-validation, then train on all"),
        "sweep": ("extras.sweep", "search for better settings"),
    }


def main(args: list[str]) -> int:
    """Run one command and return its exit status."""
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [--version] COMMAND [options]",
        description="Train and use an image classifier.\n\ncommands:\n"
        + "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items()),
        epilog=f"For a command's options: {PROGRAM} COMMAND --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    try:
        command = parser.parse_args(args[:1] or ["--help"]).command
        # An exception thrown into torch's import can abort Python, and there is nothing to save yet.
        with handling(lambda number: os._exit(128 + number)), collector_paused():
            module = importlib.import_module(f".{COMMANDS[command][0]}", __package__)
        with handling(lambda number: sys.exit(128 + number)):
            run = getattr(module, command)(args[1:])
        if command == "fit" and run:
            print_next_steps(run)
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `predict ... | head`
        return 141  # 128 + SIGPIPE, a name that Windows lacks
    except (InputError, Diverged, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def print_next_steps(finished: Run) -> None:
    run, (low, high) = finished.path, interval_of(finished.summary(), "val") or (0, 0)
    if "crossval" in COMMANDS and high - low > WIDE_INTERVAL and not finished.settings().get("data.folds"):
        print("The validation interval is wide. For a closer figure, and a model that has trained on every image:")
        print(f"  {PROGRAM} {shell_line('crossval', '--config', finished.config)}")
    print("Next:")
    print(f"  {shell_line('tensorboard', '--logdir', run.parent)}")
    print(f"  {PROGRAM} {shell_line('predict', '--ckpt_path', run, 'IMAGE_OR_FOLDER')}")
    if "report" in COMMANDS:
        print(f"  {PROGRAM} {shell_line('report', run)}")


if __name__ == "__main__":
    # Line by line, so that a cluster's log is current; and no name is ever too odd to print.
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main(sys.argv[1:]))
