# @package _global_
# Every stage, in well under a minute. The figures mean nothing.
defaults:
  - _self_
  - optional smoke@_global_: ${recipe}

budget: smoke
bootstrap: 20
recipe:
  epochs: 1
dataset:
  limit: 300
