# About 85% on CIFAR-10, in two epochs of a small net.
model:
  net: lean-small
  low_res_epochs: 1
data:
  batch_size: 150
  min_batches: 100
trainer:
  max_epochs: 2
