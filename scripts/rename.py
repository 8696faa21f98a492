"""Rename the package everywhere: `make rename NAME=birds`."""

import importlib.util
import keyword
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TEXT_FILES = [
    "Makefile",
    "*.toml",
    "*.md",
    "*.yaml",
    ".github/**/*.yml",
    "docs/*.md",
    "docs/*.ipynb",
    "configs/**/*.yaml",
]
TEXT_FILES += [f"{folder}/**/*.py" for folder in ("src", "tests", "benchmarks")]

# The places where the word is the package's name. Anywhere else it is prose, or pyproject.toml's own syntax.
USES = [
    r"(?<=-m ){old}\b",
    r'(?<="){old}(?=")',
    r"(?<=\bsrc/){old}\b",
    r'(?<="){old}(?=/configs|\.")',
    r"(?<=\bfrom ){old}(?= import\b)",
    r"(?<=\bimport ){old}\b",
    r"(?<=`){old}(?=`)",
    r"(?<=\A# ){old}$",
    r"(?<![\w./\[-]){old}(?=\.[a-z_])",
]


def objection(name: str, old: str) -> str | None:
    if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name) or "_" in (name[0], name[-1]):
        return f"{name!r} is not an identifier that can name a package. Try: make rename NAME=birds"
    if name == old:
        return f"The package is already called {name}."
    if name.lower() in sys.stdlib_module_names:
        return f"{name} would shadow a standard module."
    if any(path.stem.lower() == name.lower() for path in [*ROOT.iterdir(), ROOT / "data"]):
        return f"{name} would be shadowed by the folder or file of that name."
    installed = {re.sub(r"[-.]", "_", found.name.lower()) for found in metadata.distributions()}
    if name.lower() in installed or importlib.util.find_spec(name) or importlib.util.find_spec(name.lower()):
        return f"{name} would shadow a dependency."
    return None


def main(name: str) -> None:
    old = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["name"]
    if reason := objection(name, old):
        print(f"Error: {reason}", file=sys.stderr)
        sys.exit(2)
    uses = re.compile("|".join(USES).format(old=old), re.MULTILINE)
    for path in {path for pattern in TEXT_FILES for path in ROOT.glob(pattern)}:
        path.write_bytes(uses.sub(name, path.read_bytes().decode()).encode())
    (ROOT / "src" / old).rename(ROOT / "src" / name)
    print(f"Renamed {old} to {name}. Try: python -m {name} fit --config demo")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
