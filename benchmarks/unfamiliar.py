"""The fraction of each folder's images that each model flags as unfamiliar."""

import argparse
from pathlib import Path

from project import load
from project.data.inputs import expand


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", required=True, metavar="REF")
    parser.add_argument("--folders", nargs="+", required=True, type=Path)
    parser.add_argument("--most", type=int, default=200, help="images of each folder, evenly spread")
    options = parser.parse_args()
    files = {folder: list(expand(folder)) for folder in options.folders}
    samples = {folder: found[:: (len(found) - 1) // options.most + 1] for folder, found in files.items()}
    print(f"| Model | {' | '.join('/'.join(folder.parts[-2:]) for folder in samples)} |\n|---|{'---|' * len(samples)}")
    for ref in options.models:
        predictor = load(ref).on_best_device()
        fractions = [
            sum(answer.unfamiliar for answer in predictor.stream(part)) / len(part) for part in samples.values()
        ]
        print(f"| {ref} | {' | '.join(f'{fraction:.1%}' for fraction in fractions)} |", flush=True)


if __name__ == "__main__":
    main()
