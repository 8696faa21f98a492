# About 94% on CIFAR-10, with all 50,000 images and test-time augmentation. See docs/performance.md.
model:
  net: lean-large
  low_res_epochs: 4
  skip_easy_after: 4
  tta: true
  temperature: 0.5  # there is no validation split to fit one on
data:
  batch_size: 1000
  shift: 2
  augment: [colour]
  val_fraction: 0
trainer:
  max_epochs: 13
