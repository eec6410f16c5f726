kernel_ovnni: # A weight that is null has its usual value for images, or for pixels.
  kernel_weight: null # 10, or 6
  early_kernel_weight: null # 4, or 0
  early_weight: null # 2.5, or 1: of the distance in the trunk's early layers.
  ratio_weight: null # 4, or 0
  logit_weight: null # 0, or 0.1
  samples: 3000 # Training features that the regression keeps.
