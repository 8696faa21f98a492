"""A table of runs. It reads only config.yaml and summary.json, and never imports torch."""

import argparse
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..config.changes import WHERE_AND_HOW
from ..errors import PROGRAM, require
from ..files import write_csv
from ..runs.directory import RUNS, Run, all_runs, resolve
from ..runs.ranking import merit

FIGURES = {  # name: (factor, format) on screen
    "val_acc": (100, "{:.2f}%"),
    "val_balanced_acc": (100, "{:.2f}%"),
    "val_loss": (1, "{:.4f}"),
    "test_acc": (100, "{:.2f}%"),
    "test_loss": (1, "{:.4f}"),
    "train_seconds": (1, "{:.1f}"),
}


@dataclass
class Entry:
    name: str
    status: str
    settings: dict[str, Any]
    figures: dict[str, float]
    data: str  # equal for runs that were validated on the same images

    @classmethod
    def read(cls, run: Run) -> "Entry":
        settings, summary = run.settings(), run.summary()
        require("model.net" in settings and "data_fingerprint" in summary, "not a run of this project")
        figures = {name: float(summary[name]) for name in FIGURES if name in summary}
        data = f"{summary['data_fingerprint']}-{summary['validation_fingerprint']}"
        name = run.path.relative_to(RUNS) if run.path.is_relative_to(RUNS) else run.path
        kept = {key: value for key, value in settings.items() if key not in WHERE_AND_HOW - {"trainer.precision"}}
        return cls(name.as_posix(), run.status(), kept, figures, data)


def compare(args: list[str]) -> None:
    """Print a table of runs, best first by validation accuracy, with the settings that differ."""
    parser = argparse.ArgumentParser(f"{PROGRAM} compare", description=compare.__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="a run or a folder of runs; by default all")
    parser.add_argument("--output", type=Path, metavar="FILE.csv", help="also write one row for each run")
    options = parser.parse_intermixed_args(args)
    require(not options.output or options.output.suffix.lower() == ".csv", "--output must end in .csv.")
    paths = [resolve(word) for word in options.runs]
    entries = read(paths or [path for path in sorted(RUNS.glob("[!.]*")) if path.is_dir()])
    require(entries, f"There are no runs to compare. Start one with: {PROGRAM} fit")
    print(tables(entries))
    if options.output:
        columns = ["run", *differing(entries), "status", *figure_names(entries), "data"]
        rows = [{"run": e.name, "status": e.status, "data": e.data} | e.settings | e.figures for e in entries]
        write_csv(options.output.expanduser(), columns, rows)
        print(f"Wrote {options.output}")


def read(folders: list[Path]) -> list[Entry]:
    """The runs in or under some folders: grouped by their data, then best first."""
    entries = []
    for run in dict.fromkeys(run for folder in folders for run in all_runs(folder) or [Run(folder)]):
        try:
            require(run.config.exists(), "it has no config.yaml")
            entries.append(Entry.read(run))
        except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
            print(f"Skipped {run.path}: {str(error).splitlines()[0]}")
    balanced = {entry.data for entry in entries if entry.settings.get("model.balance_classes")}
    entries.sort(key=lambda entry: merit(entry.figures, entry.data in balanced), reverse=True)
    return sorted(entries, key=lambda entry: entry.data)


def is_balanced(entries: list[Entry]) -> bool:
    """Whether balanced accuracy ranks these runs: it does if any of them was trained for it."""
    return any(entry.settings.get("model.balance_classes") for entry in entries)


def figure_names(entries: list[Entry]) -> list[str]:
    return [name for name in FIGURES if name != "val_balanced_acc" or is_balanced(entries)]


def tables(entries: list[Entry]) -> str:
    by_data = defaultdict(list)
    for entry in entries:
        by_data[entry.data].append(entry)
    parts = []
    for group in by_data.values():
        keys, first = differing(group), group[0].settings
        rows = [
            [e.name, *(e.settings.get(key) for key in keys), e.status, *cells([e], figure_names(group))] for e in group
        ]
        heading = f"Data: {first.get('data.source')} ({group[0].data})"
        parts += [heading + "\n" + table(["run", *keys, "status", *figure_names(group)], rows), *over_seeds(group)]
    return "\n\n".join(parts)


def over_seeds(entries: list[Entry]) -> list[str]:
    keys = [key for key in differing(entries) if key != "seed_everything"]
    by_settings: dict[str, dict[Any, Entry]] = defaultdict(dict)
    for entry in entries:
        if entry.status == "finished":  # a repeat of one seed is no new evidence, so it counts once
            values = repr([entry.settings.get(key) for key in keys])
            by_settings[values].setdefault(entry.settings.get("seed_everything"), entry)
    groups = [list(seeds.values()) for seeds in by_settings.values() if len(seeds) > 1]
    groups.sort(key=lambda group: -statistics.fmean(merit(e.figures, is_balanced(entries))[0] for e in group))
    rows = [
        [len(group), *(group[0].settings.get(key) for key in keys), *cells(group, figure_names(entries))]
        for group in groups
    ]
    return (
        ["Mean ± standard deviation over seeds\n" + table(["seeds", *keys, *figure_names(entries)], rows)]
        if rows
        else []
    )


def differing(entries: list[Entry]) -> list[str]:
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    return [key for key in keys if any(e.settings.get(key) != entries[0].settings.get(key) for e in entries)]


def cells(entries: list[Entry], names: list[str]) -> list[str | None]:
    """Each figure of one run, or its mean and deviation over several. None unless every run has it."""
    result: list[str | None] = []
    for name in names:
        factor, form = FIGURES[name]
        values = [entry.figures[name] * factor for entry in entries if name in entry.figures]
        if len(values) < len(entries):
            result.append(None)
        else:
            spread = [statistics.stdev(values)] if len(values) > 1 else []
            result.append(" ± ".join(form.format(value) for value in [statistics.fmean(values), *spread]))
    return result


def table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [
        ["-" if c is None else f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
