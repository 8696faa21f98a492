"""A short --help. The stock one gives each option four lines or more, and has all of the Trainer's."""

import argparse
import textwrap

from lightning.pytorch.cli import LightningArgumentParser

WIDTH, COLUMN = 112, 30
SECTIONS = {
    "": "Options:",
    "model": "Model (module.py and model/base.py):",
    "data": "Data (data/datamodule.py and data/options.py):",
    "trainer": "Trainer (--trainer.help lists all of Lightning's options):",
}
COMMON_TRAINER_OPTIONS = {
    "trainer.max_epochs": "The length of the run.",
    "trainer.max_steps": "A length in optimizer steps, in place of a recipe's epochs.",
    "trainer.max_time": "Pauses the run after DD:HH:MM:SS.",
    "trainer.accelerator": "cpu, cuda or mps.",
    "trainer.devices": "How many devices to use.",
    "trainer.precision": "32-true, bf16-mixed or 16-mixed. By default bf16-mixed where it is native.",
}


class Parser(LightningArgumentParser):
    def format_help(self, *args: object) -> str:
        description = textwrap.wrap(self.description or "", WIDTH, break_on_hyphens=False)  # recipes' names have them
        lines = [f"usage: {self.prog} [options]", "", *description]
        for section, heading in SECTIONS.items():
            options = self.options_in(section)
            if section == "trainer":
                options = [option for option in options if option.dest in COMMON_TRAINER_OPTIONS]
            if options:
                lines += ["", heading, *(entry(o, COMMON_TRAINER_OPTIONS.get(o.dest, o.help)) for o in options)]
        return "\n".join(lines) + "\n"

    def format_trainer_help(self) -> str:
        return "\n".join(entry(option, option.help) for option in self.options_in("trainer"))

    def options_in(self, section: str) -> list[argparse.Action]:
        """A section's options, without the one that reads the whole section from a file."""
        options = [option for option in self._actions if option.dest not in SECTIONS and option.option_strings]
        return [option for option in options if option.dest.rpartition(".")[0] == section]


def entry(option: argparse.Action, text: str | None) -> str:
    name = next(name for name in option.option_strings if name.startswith("--"))
    has_default = option.default not in (None, argparse.SUPPRESS)
    default = f" [{str(option.default).lower()}]" if has_default else ""
    words = " ".join(f"{text or ''}{default}".split())
    return textwrap.fill(
        words or "(no description)", WIDTH, initial_indent=f"  {name}  ".ljust(COLUMN), subsequent_indent=" " * COLUMN
    )
