sine_ensemble:
  size: ${ensemble_size}
  activation: sine
