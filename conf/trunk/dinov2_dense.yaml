library: timm
model: vit_small_patch14_dinov2.lvd142m
pretrained: true
layers: [-1] # The blocks whose maps are joined.
mixed_precision: true # bf16, where the processor has it.
early_depths: [0.25, 0.5, 0.75] # Layers at these shares of the depth add their maps.
