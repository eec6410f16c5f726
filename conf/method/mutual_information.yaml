mutual_information:
  size: ${ensemble_size}
