# About 90% on CIFAR-10, and what `fit` uses when it is given no --config. docs/performance.md has the times.
# Each recipe lists only what differs from the constructors of module.py and data/datamodule.py, and from
# the Trainer's defaults in cli.py.
model:
  low_res_epochs: 3
data:
  batch_size: 375
