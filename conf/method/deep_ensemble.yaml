deep_ensemble:
  size: ${ensemble_size}
