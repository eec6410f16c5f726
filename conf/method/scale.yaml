scale:
  share: 0.15
