# @package _global_
defaults:
  - override /trunk: dinov2_adapted
  - override /architecture: head
  - override /recipe: image_heads
  - override /method: [mcp, max_logit, mahalanobis, knn, ovnni, fast_ovnni, kernel_ovnni]

name: folder
dataset:
  _target_: ovnni.data.formats.folder.load
  root: ???
  labels: null # A table with the columns file and label. By default ROOT/labels.csv, if there is one.
  group: null # A regular expression. Images whose paths match it alike stay in one split.
  near_copies: true # Near-copies, found from their content, stay in one split.
  outliers: null # A folder, a list of folders, or {name: folder}.
  size: 154 # About 154x154 pixels, in the images' own shape.
init:
  sigma: 0.1
