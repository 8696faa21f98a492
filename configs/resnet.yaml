# ResNet-20 on all 50,000 images of CIFAR-10. See docs/performance.md.
model:
  net: resnet20
  lr: 0.05
  label_smoothing: 0.1
  temperature: 0.7  # there is no validation split to fit one on
data:
  shift: 3
  val_fraction: 0
trainer:
  max_epochs: 20
