# Adapts pretrained weights to your own photos. The image size is left to suit the net.
model:
  net: timm/vit_small_patch14_reg4_dinov2.lvd142m
  optimizer: adamw
  lr: 2.5e-4
  head_lr_factor: 3
  layer_decay: 0.85
  trained_share: 0.8
  freeze_mlps: true
  train_sizes: [0.67, 0.78, 0.89]  # crops enlarge the subject, so the net meets it at about its size in evaluation
  warmup: 0.15
  label_smoothing: 0.1
data:
  batch_size: 16
  shift: 0
  min_batches: 10
  augment: [resized_crop, colour]
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
  log_every_n_steps: 5
