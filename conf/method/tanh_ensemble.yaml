tanh_ensemble:
  size: ${ensemble_size}
