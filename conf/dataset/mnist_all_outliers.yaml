defaults:
  - mnist
  - _self_

outliers:
  - notmnist
  - fashion_mnist
  - flipped
  - independent_pixels
  - masked_fashion_mnist
  - masked_notmnist
  - iid_noise
  - pseudo_mnist_1
  - pseudo_mnist_2
  - circles_and_lines
