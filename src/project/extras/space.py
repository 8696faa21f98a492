"""A sweep's spec: which settings to try, and the next ones to try."""

import itertools
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonargparse
import yaml

from ..errors import InputError, import_extra, require
from ..storage.run_folder import Settings

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

optuna = import_extra("optuna", "sweep")

EXAMPLE = """
For example:
  trials: 12
  space:
    model.lr: {low: 0.02, high: 0.3, log: true}
    data.batch_size: [125, 250]"""


@dataclass
class Space:
    options: dict[str, Any]  # dotted name: a list of values, or {low, high, log}
    trials: int

    @classmethod
    def read(cls, path: Path) -> "Space":
        try:  # jsonargparse's loader, for which 1e-3 is a number as it is in a config file
            spec = jsonargparse.get_loader("yaml")(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise InputError(f"Can't read {path}: {error}") from error
        require(isinstance(spec, dict), f"{path} is not a sweep spec.{EXAMPLE}")
        for key in spec:
            require(key in ("trials", "space"), f"{path} has the unknown key {key!r}.{EXAMPLE}")
        options, trials = spec.get("space"), spec.get("trials")
        require(options and isinstance(options, dict), f"{path} needs a space.{EXAMPLE}")
        require(trials is None or (type(trials) is int and trials > 0), f"trials must be 1 or more, not {trials!r}.")
        for key, values in options.items():
            check(key, values)
        if all(isinstance(values, list) for values in options.values()):
            size = math.prod(map(len, options.values()))
            return cls(options, min(trials or size, size))
        require(trials, f"A space with a range needs a number of trials.{EXAMPLE}")
        return cls(options, trials)

    def make_absolute(self, recipe: Settings) -> None:
        """A `relative` range is in multiples of the value that the recipe has."""
        for key, values in self.options.items():
            if isinstance(values, dict) and values.pop("relative", False):
                base = recipe.get(key)
                require(type(base) in (int, float) and base, f"{key} is {base} here, so a relative range can't work.")
                for end in ("low", "high"):
                    values[end] = round(values[end] * base) if type(base) is int else float(f"{values[end] * base:.6g}")

    def extremes(self) -> list[Settings]:
        """A few settings that between them hold every listed value and both ends of every range."""
        ends = {key: v if isinstance(v, list) else [v["low"], v["high"]] for key, v in self.options.items()}
        longest = max(map(len, ends.values()))
        return [{key: values[i % len(values)] for key, values in ends.items()} for i in range(longest)]

    def learn_types(self, config: jsonargparse.Namespace) -> None:
        """`{low: 0, high: 1}` is a range of whole numbers only if its option takes nothing else."""
        for key, values in self.options.items():
            if isinstance(values, dict) and isinstance(config.get(key), float):
                values.update(low=float(values["low"]), high=float(values["high"]))

    def distributions(self) -> dict[str, Any]:
        """A list is searched by position, because Optuna can't store a value such as [0.5, 0.5, 0.5]."""
        types, result = optuna.distributions, {}
        for key, values in self.options.items():
            if isinstance(values, list):
                result[key] = types.CategoricalDistribution(range(len(values)))
            else:
                whole = isinstance(values["low"], int) and isinstance(values["high"], int)
                result[key] = (types.IntDistribution if whole else types.FloatDistribution)(**values)
        return result

    def propose(self, done: list["FrozenTrial"]) -> Settings:
        """Optuna's next parameters. They depend only on the finished trials, so a restart gets the same."""
        if all(isinstance(values, list) for values in self.options.values()):
            grid = list(itertools.product(*(range(len(values)) for values in self.options.values())))
            chosen = sorted(random.Random(0).sample(grid, self.trials))
            return dict(zip(self.options, chosen[len(done)], strict=True))
        sampler = optuna.samplers.TPESampler(seed=len(done), n_startup_trials=5)
        scratch = optuna.create_study(direction="maximize", sampler=sampler)
        scratch.add_trials(done)
        return scratch.ask(self.distributions()).params

    def values(self, params: Settings) -> Settings:
        return {key: v[params[key]] if isinstance(v, list) else params[key] for key, v in self.options.items()}


def check(key: str, values: Any) -> None:
    require(key not in ("name", "ckpt_path", "config", "model.monitor", "model.monitor_mode"), f"{key} can't be swept.")
    if isinstance(values, list):
        require(values, f"{key} lists no values.")
        return
    is_range = isinstance(values, dict) and values.keys() - {"log", "relative"} == {"low", "high"}
    require(is_range, f"{key} must be a list of values, or have a low and a high.{EXAMPLE}")
    low, high, log = values["low"], values["high"], values.get("log", False)
    numbers = all(type(end) in (int, float) and math.isfinite(end) for end in (low, high))
    require(
        numbers and low < high,
        f"{key}: low and high must be numbers, and low the smaller, not {low} and {high}.",
    )
    require(isinstance(log, bool), f"{key}: log must be true or false, not {log!r}.")
    require(isinstance(values.get("relative", False), bool), f"{key}: relative must be true or false.")
    require(low > 0 or not log, f"{key}: with log, low must be above 0, not {low}.")
