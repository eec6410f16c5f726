# @package _global_
defaults:
  - override /dataset: mnist
  - override /recipe: mnist_sine
  - override /method: [mcp, deep_ensemble, sine_ensemble]

name: mnist_sine
paper: sine_mnist
ensemble_size: 10
