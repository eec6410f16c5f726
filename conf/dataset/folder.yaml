# @package _global_
defaults:
  - override /trunk: dinov2
  - override /architecture: head
  - override /recipe: image_heads
  - override /method: [mcp, max_logit, mahalanobis, knn, ovnni, fast_ovnni]

name: folder
dataset:
  _target_: ovnni.data.formats.folder.load
  root: ???
  outliers: null # A folder, a list of folders, or {name: folder}.
  size: [154, 154]
init:
  sigma: 0.1
