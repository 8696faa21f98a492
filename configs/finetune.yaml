# Adapts pretrained weights to your own photos.
model:
  net: timm/resnet18.a1_in1k
  optimizer: adamw
  lr: 1.0e-4
  head_lr_factor: 30  # the head starts at zero
  weight_decay: 0.01
  label_smoothing: 0.0
data:
  batch_size: 32
  shift: 0
  min_batches: 0
trainer:
  max_epochs: 5
  log_every_n_steps: 5
