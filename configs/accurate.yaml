# About 94% on CIFAR-10, with all 50,000 images and test-time augmentation. See docs/performance.md.
model:
  net: fast-large
  low_res_epochs: 6
  tta: true
  temperature: 0.5  # there is no validation split to fit one on
data:
  batch_size: 500
  shift: 2
  val_fraction: 0
trainer:
  max_epochs: 14
