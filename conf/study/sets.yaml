sets:
  coverage: 0.9
  kinds: [lac, aps, raps, lac_by_class]
