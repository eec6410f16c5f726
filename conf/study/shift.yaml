shift:
  images: null # 500, or 20 with masks.
