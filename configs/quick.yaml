# About 85% on CIFAR-10 in a minute on two cores.
model:
  net: fast-small
data:
  min_batches: 100
trainer:
  max_epochs: 2
