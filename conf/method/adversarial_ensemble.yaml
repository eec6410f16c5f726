adversarial_ensemble:
  size: ${ensemble_size}
  recipe:
    adversarial: 0.01 # On a 0-to-1 pixel scale.
