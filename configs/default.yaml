# About 90% on CIFAR-10, and the recipe for any built-in source. docs/performance.md has the times.
# Each recipe lists only what differs from the defaults that `fit --help` shows.
model:
  net: lean
  low_res_epochs: 3
data:
  batch_size: auto  # 250 on CIFAR-10, and less on a small source
  shift: 2
trainer:
  max_epochs: 6
