# @package _global_
defaults:
  - override /dataset: camvid
  - override /trunk: dinov2
  - override /architecture: head
  - override /recipe: pixel_heads
  - override /method: [mcp, max_logit, energy, mahalanobis, knn, deep_ensemble, ovnni, fast_ovnni]

name: camvid_fast
dataset:
  size: [364, 476]
init:
  sigma: 0.1
