# @package _global_
defaults:
  - override /trunk: dinov2
  - override /architecture: head
  - override /recipe: pixel_heads
  - override /method: [mcp, max_logit, mahalanobis, ovnni, fast_ovnni]

name: masks
dataset:
  _target_: ovnni.data.formats.mask_folder.load
  root: ???
  classes: null # A table's path, a list of names, or {name: value}. By default ROOT/classes.csv.
  void: 255 # The mask values that mean unlabelled.
  outliers: null # Folders of images in which every pixel is an outlier.
  size: [252, 336]
init:
  sigma: 0.1
