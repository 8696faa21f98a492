# A learning-rate search: python -m project sweep configs/sweeps/lr.yaml --config quick
trials: 8
space:
  model.lr: {low: 0.03, high: 0.4, log: true}
