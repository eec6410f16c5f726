adversarial_ensemble:
  size: null # N + 1
  recipe:
    adversarial: 0.01 # On a 0-to-1 pixel scale.
