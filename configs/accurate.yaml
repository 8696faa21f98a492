# About 94% on CIFAR-10, with all 50,000 images and test-time augmentation. See docs/performance.md.
model:
  net: wide
  optimizer: muon-sgd
  low_res_epochs: 5
  tta: true
  temperature: 0.45  # from a run that held out a validation split to fit it on
data:
  batch_size: auto
  max_batch_size: 1250  # few large steps suit a GPU
  min_batches: 40
  shift: 2
  augment: [colour]
  val_fraction: 0
trainer:
  max_epochs: 12
