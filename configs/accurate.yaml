# About 94% on CIFAR-10, with all 50,000 images and test-time augmentation. See docs/performance.md.
model:
  net: lean-large
  lr: 0.13
  head_lr_factor: 0.8
  low_res_epochs: 4
  skip_easy_after: 4
  tta: true
  temperature: 0.48  # there is no validation split to fit one on
data:
  batch_size: 1250  # few steps, because a GPU pays for each operation that it is sent
  shift: 2
  val_fraction: 0
trainer:
  max_epochs: 14
