# The most accurate recipe for photos: finetune for longer, with every layer, and at a higher resolution.
model:
  net: pooled/vit_small_patch14_reg4_dinov2.lvd142m
  optimizer: adamw
  lr: 2.0e-4
  head_lr_factor: 2
  layer_decay: 0.9
  freeze_mlps: true
  train_sizes: [0.5, 0.62, 0.75]
  refit_head: true
  warmup: 0.15
  label_smoothing: 0.1
  temperature: 0.6  # only for a run with no validation split to fit one on
data:
  batch_size: 16
  image_size: 224
  shift: 0
  min_batches: 10
  max_batches: 400
  augment: [resized_crop, rotation, colour]
trainer:
  max_epochs: 9
  gradient_clip_val: 1.0
  log_every_n_steps: 5
