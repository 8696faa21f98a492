# A photo model for phones and small CPUs. Its weights come from ImageNet, so assume non-commercial terms.
model:
  net: pooled/mobilenetv3_large_100.ra_in1k
  optimizer: adamw
  lr: 5.0e-4
  head_lr_factor: 2
  layer_decay: 0.9
  train_sizes: [0.55, 0.7, 0.85]
  refit_head: true
  warmup: 0.15
  label_smoothing: 0.1
  temperature: 0.6  # only for a run with no validation split to fit one on
data:
  batch_size: 16
  shift: 0
  min_batches: 10
  max_batches: 400
  augment: [resized_crop, rotation, colour]
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
  log_every_n_steps: 5
