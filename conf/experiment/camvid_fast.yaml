# @package _global_
defaults:
  - override /dataset: camvid
  - override /trunk: dinov2_dense
  - override /architecture: head
  - override /recipe: pixel_heads
  - override /method:
      [mcp, max_logit, energy, mahalanobis, knn, deep_ensemble, ovnni, fast_ovnni, kernel_ovnni]

name: camvid_fast
dataset:
  size: [476, 630]
init:
  sigma: 0.1
