# Adapts pretrained weights to your own photos. The image size is left to suit the net.
model:
  net: pooled/vit_small_patch14_reg4_dinov2.lvd142m
  optimizer: adamw
  lr: 2.5e-4
  head_lr_factor: 3
  layer_decay: 0.85
  trained_share: 0.8
  freeze_mlps: true
  train_sizes: [0.55, 0.64, 0.73]  # small steps are cheap, and the last fit of the head makes up for the gap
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
