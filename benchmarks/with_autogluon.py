"""A peer for photos.py: AutoGluon MultiModal's `medium_quality` preset. It runs in AutoGluon's environment."""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(job_file: str, output: str) -> None:
    job = json.loads(Path(job_file).read_text())
    train, val = (
        pd.DataFrame([(file, labels[0]) for file, labels in job[split]], columns=["image", "label"])
        for split in ("train", "val")
    )
    with tempfile.TemporaryDirectory() as home:
        predictor = MultiModalPredictor("label", "classification", presets="medium_quality", path=f"{home}/model")
        started = time.perf_counter()
        predictor.fit(train, tuning_data=val, seed=0)
        trained = time.perf_counter()
        probabilities = predictor.predict_proba(pd.DataFrame({"image": job["scored"]}))
    result = {
        "probabilities": probabilities.reindex(columns=range(job["classes"]), fill_value=0).to_numpy().tolist(),
        "train_seconds": trained - started,
        "predict_seconds": time.perf_counter() - trained,
        "note": "its time includes validation",
    }
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
