bump_ensemble:
  size: ${ensemble_size}
