# @package _global_
# What a CPU can afford depends on the recipe. Recipes that are not listed are small already.
budget: laptop
scale_down:
  enet:
    dataset.size: [96, 128]
    recipe.epochs: 20
    recipe.precision: fastest
    recipe.batch_size: 8
    recipe.learning_rate: 1.0e-2
    recipe.schedule: one_cycle
    recipe.augmentation.scale: null
    recipe.augmentation.jitter: 0
  pspnet:
    dataset.size: [144, 256]
    dataset.limit: 400
    architecture.encoder: tu-resnet18.a1_in1k
    recipe.epochs: 2
    recipe.augmentation.scale: null
    recipe.augmentation.crop: [96, 160]
  cifar:
    dataset.limit: 10000
    architecture.model: resnet10t
    recipe.epochs: 3
  finetune:
    recipe.epochs: 3
  sweep:
    recipe.epochs: 3
    study.pool.size: 16
