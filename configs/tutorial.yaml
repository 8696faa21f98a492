# The classic tutorial, exactly. It takes hours on a CPU, and is here as the baseline.
model:
  net: tutorial
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
  schedule: constant
  label_smoothing: 0.0
data:
  batch_size: 4
  flip: false
  shift: 0
  mean: [0.5, 0.5, 0.5]
  std: [0.5, 0.5, 0.5]
trainer:
  max_epochs: 10
  precision: 32-true
  log_every_n_steps: 250
