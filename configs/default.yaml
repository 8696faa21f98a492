# About 90% on CIFAR-10. docs/performance.md has the times.
# This is what `fit` does with no --config: the defaults are in the constructors of module.py and
# data/datamodule.py, and in cli.py for the Trainer. The other recipes list only what differs.
model:
  net: fast
