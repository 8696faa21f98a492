# What `make demo` runs: generated shapes, with no download, in under a minute.
model:
  net: fast-small
data:
  source: demo
  batch_size: 50
trainer:
  max_epochs: 6
