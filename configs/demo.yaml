# What `make demo` runs: generated shapes, with no download.
model:
  net: fast-small
data:
  source: demo
  batch_size: 50
trainer:
  max_epochs: 6
