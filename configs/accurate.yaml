# About 94% on CIFAR-10, with all 50,000 images and test-time augmentation. See docs/performance.md.
model:
  net: lean-large
  lr: 0.12
  head_lr_factor: 0.8
  low_res_epochs: 5
  skip_easy_after: 5
  tta: true
  temperature: 0.48  # there is no validation split to fit one on
data:
  batch_size: 1000
  shift: 2
  augment: [colour]
  val_fraction: 0
trainer:
  max_epochs: 18
