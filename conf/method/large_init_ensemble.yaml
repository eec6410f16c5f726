large_init_ensemble:
  size: ${ensemble_size}
