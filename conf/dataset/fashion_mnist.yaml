defaults:
  - mnist
  - _self_

name: fashion_mnist
outliers: [notmnist, mnist, circles_and_lines]
