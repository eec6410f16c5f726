library: timm
model: vit_small_patch14_dinov2.lvd142m
pretrained: true
layers: [-1] # For pixels, the blocks whose maps are joined.
mixed_precision: true # bf16, where the processor has it.
