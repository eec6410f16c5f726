# @package _global_
# From deviations of 0.1, most sine networks never fit the points.
defaults:
  - override /dataset: toy_curve
  - override /recipe: toy
  - override /method: []
  - override /study: [regression]

name: toy_regression
architecture:
  hidden: [100]
recipe:
  batch_size: 5
  epochs: 20
init:
  sigma: 1
  bias: 1
