library: timm
model: vit_small_patch14_dinov2.lvd142m
pretrained: true
layers: [-1]
mixed_precision: true # bf16, where the processor has it.
early_depths: [0.33, 0.58] # Layers at these shares of the depth add their features.
adapt: # null leaves the trunk frozen.
  layers: 10 # The last ones.
  steps: 200 # The target number of steps, rounded to whole epochs.
  max_epochs: 14
  batch_size: 16
  learning_rate: 1.0e-4
  layer_decay: 0.85
  retention: 1 # The weight of keeping the pretrained features recoverable.
  # No flips: a mirrored sign or letter is another one.
  augmentation: {flip: false, jitter: 0.2, zoom: 0.3, rotate: 10}
  min_held_back: 30 # With fewer validation and calibration images, the trunk stays frozen. Three related ones count as one.
