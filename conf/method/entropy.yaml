entropy:
  size: ${ensemble_size}
