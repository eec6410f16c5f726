kernel_ovnni: # null is 10, 2.5 and 0 for images, and 6, 1 and 0.1 for pixels.
  kernel_weight: null
  early_weight: null # Of the distance in the trunk's early layers.
  logit_weight: null
  samples: 3000 # Training features that the regression keeps.
