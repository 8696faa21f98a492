# Overfits one batch in seconds. If train accuracy doesn't reach 100%, an edit has broken something.
model:
  label_smoothing: 0.0
data:
  batch_size: 32
  flip: false
  shift: 0
  augment: []
  min_batches: 0
trainer:
  max_epochs: 20
  overfit_batches: 1
  check_val_every_n_epoch: 5
  limit_test_batches: 0
  log_every_n_steps: 1
