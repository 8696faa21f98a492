# About 85% on CIFAR-10 in a minute on two cores.
model:
  net: fast-small
data:
  batch_size: 125
  min_batches: 100
trainer:
  max_epochs: 2
