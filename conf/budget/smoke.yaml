# @package _global_
# Every stage, in well under a minute and with no pretrained weights. The figures mean nothing.
budget: smoke
scale_down:
  all:
    bootstrap: 20
    dataset.limit: 300
    recipe.epochs: 1
    architecture.pretrained: false
    trunk.pretrained: false
    method.sine_ensemble.recipe.epochs: 1
    method.sine_ovnni.recipe.epochs: 1
    study.embeddings.points: 100
    study.plane.size: 4
    study.plane.wide: 200
    study.pool.size: 12
  enet:
    dataset.size: [48, 64]
    dataset.limit: 6
  pspnet:
    dataset.size: [48, 64]
    dataset.limit: 4
    architecture.encoder: tu-test_resnet
    recipe.augmentation.crop: [48, 48]
  cifar:
    dataset.limit: 40
    architecture.model: test_resnet
  finetune:
    dataset.size: [64, 64]
    dataset.limit: 20
  image_heads:
    dataset.size: [56, 56]
    dataset.limit: 100
  pixel_heads:
    dataset.size: [56, 70]
    dataset.limit: 8
