ensemble_heads:
  size: ${ensemble_size}
