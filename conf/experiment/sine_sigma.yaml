# @package _global_
# Sweep it: -m +experiment=sine_sigma init.sigma=0.05,0.1,0.2,0.5
defaults:
  - override /dataset: mnist_all_outliers
  - override /recipe: sweep
  - override /method: [large_init_ensemble, sine_ensemble]
  - override /study: [pool]

name: sine_sigma
ensemble_size: 10
bootstrap: 0 # The pool gives the error bars.
architecture:
  hidden: [200]
init:
  sigma: 0.2
