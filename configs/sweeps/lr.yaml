# A learning-rate search for any recipe: python -m project sweep configs/sweeps/lr.yaml --config quick
trials: 8
space:
  model.lr: {low: 0.3, high: 4, log: true, relative: true}  # in multiples of the recipe's own learning rate
