# @package _global_
defaults:
  - override /trunk: dinov2_dense
  - override /architecture: head
  - override /recipe: pixel_heads
  - override /method: [mcp, max_logit, mahalanobis, ovnni, fast_ovnni, kernel_ovnni]

name: masks
dataset:
  _target_: ovnni.data.formats.mask_folder.load
  root: ???
  classes: null # A table's path, a list of names, or {name: value}. By default ROOT/classes.csv.
  void: auto # The mask values that mean unlabelled. auto is 255, unless that is the second of two classes.
  background: auto # For COCO and YOLO, whether pixels outside all objects are a `class` or `void`.
  empty_images: auto # Whether to `keep` or `skip` an export's images that have no object. auto keeps them, but stops if most have none.
  group: null # A regular expression. Images whose paths match it alike stay in one split.
  near_copies: true # Near-copies, found from their content, stay in one split.
  outliers: null # Folders of images in which every pixel is an outlier.
  size: 518 # About 518x518 pixels, in the images' own shape.
init:
  sigma: 0.1
