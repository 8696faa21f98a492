"""A table of runs. It reads only config.yaml and summary.json, and never imports torch."""

import argparse
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..config.changes import WHERE_AND_HOW
from ..errors import PROGRAM, require, require_known
from ..logs import metrics
from ..logs.metrics import Monitor
from ..storage.files import write_csv
from ..storage.outputs import add_overwrite_option, require_replaceable
from ..storage.run_folder import RUNS, CrossValidation, Run, Settings, all_runs, resolve

OWN_OUTPUT = re.compile(rb"run,(.*,)?status,.*train_seconds,data\r?\n")


@dataclass
class Entry:
    name: str
    status: str
    settings: Settings
    results: dict[str, float]
    data: str  # equal for runs that were validated on the same images
    monitor: Monitor
    started: float

    @classmethod
    def read(cls, run: Run) -> "Entry":
        settings, summary = run.settings(), run.summary()
        require("model.net" in settings and "data_fingerprint" in summary, "not a run of this project")
        results = {key: float(summary[key]) for key in summary if key.startswith(("val_", "test_", "train_seconds"))}
        data = f"{summary['data_fingerprint']}-{summary['validation_fingerprint']}"
        name = run.path.relative_to(RUNS) if run.path.is_relative_to(RUNS) else run.path
        kept = {key: value for key, value in settings.items() if key not in WHERE_AND_HOW - {"trainer.precision"}}
        return cls(name.as_posix(), run.status(), kept, results, data, Monitor.of_run(run), run.started())


@dataclass
class Table:
    """The runs that were validated on the same images, best first."""

    entries: list[Entry]
    monitor: Monitor


def compare(args: list[str]) -> None:
    """Print a table of runs, best first on validation, with the settings that differ."""
    parser = argparse.ArgumentParser(f"{PROGRAM} compare", description=compare.__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="a run or a folder of runs; by default all")
    parser.add_argument("--output", type=Path, metavar="FILE.csv", help="also write one row for each run")
    parser.add_argument("--model.monitor", dest="monitor", metavar="METRIC", help="rank by this, not by the runs' own")
    parser.add_argument("--model.monitor_mode", dest="mode", choices=["min", "max"], help="by default min for a loss")
    add_overwrite_option(parser)
    options = parser.parse_intermixed_args(args)
    require(not options.output or options.output.suffix.lower() == ".csv", "--output must end in .csv.")
    paths = [resolve(word) for word in options.runs]
    if options.output and not options.overwrite:
        require_replaceable(options.output.expanduser(), OWN_OUTPUT)
    entries = read(paths or [path for path in sorted(RUNS.glob("[!.]*")) if path.is_dir()])
    require(entries, f"There are no runs to compare. Start one with: {PROGRAM} fit")
    require(options.monitor or not options.mode, "--model.monitor_mode needs --model.monitor here.")
    monitor = Monitor.of(options.monitor, options.mode) if options.monitor else None
    if monitor:
        logged = dict.fromkeys(name for entry in entries for name in entry.results if name.startswith("val_"))
        require_known("metric", monitor.name, logged)
    tables = ranked(entries, monitor)
    print(describe(tables))
    if options.output:
        entries = [entry for table in tables for entry in table.entries]
        columns = ["run", *differing(entries), "status", *result_names(tables), "data"]
        rows = [{"run": e.name, "status": e.status, "data": e.data} | e.settings | e.results for e in entries]
        write_csv(options.output.expanduser(), columns, rows)
        print(f"Wrote {options.output}")


def read(folders: list[Path]) -> list[Entry]:
    """The runs in or under some folders."""
    entries = []
    for run in dict.fromkeys(one_row(run, folder) for folder in folders for run in all_runs(folder) or [Run(folder)]):
        try:
            require(run.config.exists(), "it has no config.yaml")
            entries.append(Entry.read(run))
        except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
            print(f"Skipped {run.path}: {str(error).splitlines()[0]}")
    return entries


def one_row(run: Run, asked_for: Path) -> Run:
    """A cross-validation stands for all its runs, unless one of them was asked for."""
    return CrossValidation(run.path.parent) if CrossValidation.is_at(run.path.parent) and run.path != asked_for else run


def ranked(entries: list[Entry], monitor: Monitor | None = None) -> list[Table]:
    tables = []
    for data in sorted({entry.data for entry in entries}):
        group = [entry for entry in entries if entry.data == data]
        deciding = monitor or common_monitor(group)
        tables.append(Table(sorted(group, key=lambda entry: deciding.rank(entry.results), reverse=True), deciding))
    return tables


def common_monitor(entries: list[Entry]) -> Monitor:
    """The monitor of the newest run that named one, or else that balanced its classes, or else of the newest."""

    def precedence(entry: Entry) -> tuple[bool, bool, float]:
        return (
            bool(entry.settings.get("model.monitor")),
            bool(entry.settings.get("model.balance_classes")),
            entry.started,
        )

    return max(entries, key=precedence).monitor


def result_names(tables: list[Table]) -> list[str]:
    logged = (key for table in tables for entry in table.entries for key in entry.results if key != "train_seconds")
    names = metrics.in_order(key.partition("_")[2] for key in logged)
    columns = [f"{split}_{name}" for split in ("val", "test") for name in names]
    return [*(column for column in columns if any(table.monitor.shows(column) for table in tables)), "train_seconds"]


def describe(tables: list[Table]) -> str:
    parts = []
    for table in tables:
        first, keys, names = table.entries[0], differing(table.entries), result_names([table])
        rows = [[e.name, *(e.settings.get(key) for key in keys), e.status, *cells([e], names)] for e in table.entries]
        heading = f"Data: {first.settings.get('data.source')} ({first.data}), ranked by {table.monitor.name}"
        parts += [f"{heading}\n{aligned(['run', *keys, 'status', *names], rows)}", *over_seeds(table)]
    return "\n\n".join(parts)


def over_seeds(table: Table) -> list[str]:
    keys, names = [key for key in differing(table.entries) if key != "seed_everything"], result_names([table])
    by_settings: dict[str, dict[int | None, Entry]] = defaultdict(dict)
    for entry in table.entries:
        if entry.status == "finished":  # a repeat of one seed is no new evidence, so it counts once
            values = repr([entry.settings.get(key) for key in keys])
            by_settings[values].setdefault(entry.settings.get("seed_everything"), entry)
    groups = [list(seeds.values()) for seeds in by_settings.values() if len(seeds) > 1]
    groups.sort(key=lambda group: -statistics.fmean(table.monitor.rank(entry.results)[0] for entry in group))
    rows = [[len(group), *(group[0].settings.get(key) for key in keys), *cells(group, names)] for group in groups]
    return [f"Mean ± standard deviation over seeds\n{aligned(['seeds', *keys, *names], rows)}"] if rows else []


def differing(entries: list[Entry]) -> list[str]:
    keys = dict.fromkeys(key for entry in entries for key in entry.settings)
    return [key for key in keys if any(e.settings.get(key) != entries[0].settings.get(key) for e in entries)]


def cells(entries: list[Entry], names: list[str]) -> list[str | None]:
    """Each result of one run, or its mean and deviation over several. None unless every run has it."""
    row: list[str | None] = []
    for name in names:
        values = [entry.results[name] for entry in entries if name in entry.results]
        if len(values) < len(entries):
            row.append(None)
        else:
            numbers = [statistics.fmean(values), *([statistics.stdev(values)] if len(values) > 1 else [])]
            row.append(" ± ".join(formatted(name, number) for number in numbers))
    return row


def formatted(name: str, value: float) -> str:
    return f"{value:.1f}" if name == "train_seconds" else metrics.formatted(name.partition("_")[2], value)


def aligned(header: list[str], rows: list[list]) -> str:
    lines = [
        ["-" if c is None else f"{c:.4g}" if isinstance(c, float) else str(c) for c in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
