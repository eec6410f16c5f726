# @package _global_
defaults:
  - override /architecture: resnet50
  - override /recipe: cifar
  - override /method: [mcp, max_logit, energy, knn, mahalanobis_pp, vim, react, fast_ovnni]

name: openood
dataset:
  _target_: ovnni.data.formats.openood.load
  root: ${paths.data}/openood
  benchmark: cifar10 # Or cifar100, imagenet200 or imagenet.
