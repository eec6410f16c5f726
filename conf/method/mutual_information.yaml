mutual_information:
  size: null # N + 1
