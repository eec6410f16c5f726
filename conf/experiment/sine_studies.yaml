# @package _global_
defaults:
  - mnist_sine
  - override /dataset: mnist_all_outliers
  - override /method: [mcp, deep_ensemble, adversarial_ensemble, sine_ensemble]
  - override /study: [examples, entropy, sine_inputs]

name: sine_studies
