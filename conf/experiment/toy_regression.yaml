# @package _global_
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
  sigma: 0.1
  bias: 0.1
  output: 0.1
