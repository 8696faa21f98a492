# For pretrained weights: python -m project sweep configs/sweeps/finetune.yaml --data.source photos
trials: 10
space:
  model.lr: {low: 0.3, high: 3, log: true, relative: true}
  model.layer_decay: [0.75, 0.85, 0.95]
  model.trained_share: [0.5, 0.8, 1.0]
