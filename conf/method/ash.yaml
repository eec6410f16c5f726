ash:
  share: 0.1
