"""K-fold cross-validation, in which each fold is an ordinary run, and then a final run on all the folds."""

import statistics

from ..config.keywords import as_flags
from ..data.options import ALL_FOLDS
from ..data.pictures.prepare import digest
from ..data.source import Split
from ..errors import require, shell_line
from ..logs import console, metrics
from ..runs import process
from ..storage.run_folder import CrossValidation, Results, Run
from ..train import fit
from . import report, series
from .out_of_fold import OutOfFold
from .series import NO_TEST, Series

NO_VALIDATION = "The final run trains on every fold, so it has no validation for"


def crossval(args: list[str]) -> None:
    """Score every image once with a model that didn't train on it, then train a final model on all of them."""
    parser = series.new_parser("crossval", crossval.__doc__)
    parser.add_argument("--folds", "--data.folds", type=int, default=5, metavar="N", help="by default 5")
    options, common = parser.parse_known_args(args)
    runs, images, notes = start(options.name, options.folds, common)
    whole = CrossValidation(runs.folder)
    with runs.running("crossval", "--folds", options.folds):
        folds = []
        for fold in range(1, options.folds + 1):
            print(f"\nFold {fold} of {options.folds}")
            folds.append(fit(flags=runs.flags(f"fold_{fold}", [*fold_flags(options.folds, fold), *NO_TEST])))
        with process.guarded():
            pooled = OutOfFold(folds, images)
            summary = whole.summary() | pooled_results(pooled, folds)
            write_report(whole, pooled, summary, notes)
        whole.write_summary(summary)
        print(f"\n{describe(summary)}\n\nThe final run, on all the folds")
        final = train_final(runs, options.folds, pooled)
        summary |= results_with(final, summary)
        whole.write_summary(summary)
    print(f"\n{describe(summary)}")
    if metrics.of_split("test", summary):
        print(console.results_lines(summary, "test"))
    print(f"Wrote {whole.path / 'report' / 'index.html'}. `best` is now {final.path}")


def fold_flags(folds: int, fold: int | str) -> list[str]:
    return as_flags({"data.folds": folds, "data.fold": fold})


def start(name: str | None, folds: int, common: list[str]) -> tuple[Series, Split, list[str]]:
    """(the runs' folder, the images of all the folds, what there is to say about the data)."""
    plan, trainer, data = series.dry_run("cross-validation", [*common, *fold_flags(folds, 1)])
    require(not any(flag.partition("=")[0] == "--data.fold" for flag in common), "crossval sets --data.fold itself.")
    require("val" in data.splits and trainer.limit_val_batches, "The folds have no validation images.")
    assert data.loaded.divided
    require(plan.config.trainer.enable_checkpointing is not False, "crossval needs its runs' checkpoints.")
    watches_validation = (plan.config.model.schedule, plan.config.model.plateau_on) == ("plateau", "val_loss")
    require(not watches_validation, f"{NO_VALIDATION} the plateau schedule. Add --model.plateau_on train_loss.")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        monitor = getattr(callback, "monitor", None) or "train"
        require(monitor.startswith("train"), f"{NO_VALIDATION} {type(callback).__name__} to watch. Leave that out.")
    runs = Series.open("crossval", plan.root, name, CrossValidation.SUMMARY, common)
    whole, definition = CrossValidation(runs.folder), {"folds": folds, "options": common}
    if before := whole.summary():
        line = shell_line("--folds", before["folds"], *before["options"])
        require(definition.items() <= before.items(), f"{whole.path} was started with {line}. Choose another --name.")
    else:
        fingerprints = {"data_fingerprint": data.loaded.fingerprint, "validation_fingerprint": "unfinished"}
        whole.write_summary({"status": "running"} | definition | fingerprints)
    return runs, data.loaded.divided, data.loaded.notes


def pooled_results(pooled: OutOfFold, folds: list[Run]) -> Results:
    """A metric of the user's own can't be pooled, so it gets the folds' mean, weighted by their images."""
    last_rows, summaries = [fold.history()[-1] for fold in folds], [fold.summary() for fold in folds]
    logged = [name for name in last_rows[0] if name.startswith("val_") and all(name in row for row in last_rows)]
    means = {name: statistics.fmean([row[name] for row in last_rows], pooled.sizes) for name in logged}
    findings = pooled.findings
    return (
        means
        | metrics.named_for_files("val", findings.scores)
        | {key: summaries[0][key] for key in ("monitor", "monitor_mode", "device", "epochs")}
        | {
            "interval": findings.interval(),
            "images": {"val": len(findings.split)},
            "groups": {"val": findings.split.count_groups()},
            "temperature": pooled.temperature,
            "train_seconds": sum(summary["train_seconds"] for summary in summaries),
            "validation_fingerprint": digest("".join(one["validation_fingerprint"] for one in summaries).encode()),
        }
    )


def describe(summary: Results) -> str:
    heading = f"Over {summary['folds']} folds and {summary['images']['val']:,} images:"
    return f"{heading}\n{console.results_lines(summary, 'val')}"


def write_report(whole: CrossValidation, pooled: OutOfFold, summary: Results, notes: list[str]) -> None:
    folder, histories = whole.path / "report", [fold.history() for fold in pooled.folds]
    mean_history = [
        {name: statistics.fmean(row[name] for row in rows) for name in rows[0] if all(name in row for row in rows)}
        for rows in zip(*histories, strict=False)
    ]
    command = shell_line("crossval", "--folds", summary["folds"], *summary["options"])
    page = report.examine(pooled.findings, pooled.predictors(), folder, whole.settings()["data.source"])
    page |= {"split": "validation", "folds": summary["folds"], "notes": report.worth_showing(notes)}
    page |= {"other_metrics": report.other_metrics(summary, "val", pooled.findings.scores)}
    page |= report.about_thresholds(pooled.findings, None)
    report.write_page(page | report.about(whole, summary, command), mean_history, None, folder)


def train_final(runs: Series, folds: int, pooled: OutOfFold) -> Run:
    run = runs.run(CrossValidation.FINAL)
    temperature = run.settings()["model.temperature"] if run.config.exists() else pooled.temperature
    own = [*fold_flags(folds, ALL_FOLDS), *as_flags({"model.monitor": None, "model.temperature": temperature})]
    fit(flags=runs.flags(CrossValidation.FINAL, own))
    with process.guarded():
        pooled.pass_on_familiarity(run)
    run.mark_as_newest()  # so that it is what `best` means
    return run


def results_with(final: Run, pooled: Results) -> Results:
    """What the final run adds."""
    summary = final.summary()
    results = {key: value for key, value in summary.items() if key.startswith(("test_", "without_relatives"))}
    results |= {key: pooled[key] | summary[key] for key in ("images", "groups")}
    return results | {
        "status": "finished",
        "train_seconds": round(pooled["train_seconds"] + summary["train_seconds"], 3),
    }
