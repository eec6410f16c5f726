# `experiment` and `budget` are not listed here, so that +experiment=... and +budget=... work.
defaults:
  - _self_
  - architecture: mlp
  - trunk: none
  - recipe: mlp
  - method: [mcp, ova, ovnni, deep_ensemble, sine_ensemble]
  - study: []
  - trainer: default
  - logger: none
  - dataset: digits # Last, so that it can choose the groups above.
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: default
seed: 0
keep: 0.95 # The share of known inputs that a saved model's threshold keeps.
bootstrap: 200 # Resamples behind each interval.
baseline: null # The method that the others' paired differences are from. By default mcp.
ensemble_size: null # N + 1, as many networks as OVNNI has.
temperature_scaling: [] # Methods that also get a row and a model named <method>_scaled.
save_pictures: false # Put small pictures of training images into the recommended model, for `ovnni evaluate`.
save_outputs: false # Write every class score and member's logits to records/, for analysis.
tuned: null # A development sweep's tuned.json, whose settings the methods then take.
paper: null # The published figures that the report shows beside ours.
parallel: members # members, ddp or slurm
callbacks: {} # Lightning callbacks for every member, as {name: {_target_: module.Class, ...}}.

paths:
  data: ${oc.env:OVNNI_DATA,data}
  store: ${oc.env:OVNNI_STORE,store}

dataset:
  held_out: [] # Classes, by name, that become the outlier set `held_out`.
  unlabelled: ignore # `negative` trains one-vs-all members on held-out pixels: an ablation.
  size: null # The networks' input [height, width], or one side for that area in the images' shape.
  pixels: signed # unit, signed or imagenet. Pretrained timm weights bring their own.
  limit: null # Images to use of each split.
  development: false # For tuning: score a split of its own, and leave the test images unread.
  split_seed: 0

# Deviations of the initial weights of sine and large-init members. null is sqrt(2 / fan-in).
init:
  sigma: 0.5 # The large-init layer, which is the first fully connected one.
  last_hidden: 0.001
  convolutions: null
  output: null
  bias: 0
  spread: 0 # Each member scales sigma by its own factor, of up to 10^spread either way.

recipe:
  epochs: 10
  steps: 0 # With epochs: null, train for as many epochs as it takes to make this many steps.
  batch_size: 128
  optimizer: adam # adam, adamw or sgd
  learning_rate: 1.0e-3
  schedule: one_cycle # constant, cosine, warm_cosine, one_cycle or polynomial
  weight_decay: 0
  one_vs_all_decay: null # The weight decay of one-vs-all members, if it differs.
  decay_to_init: 0
  class_weights: false
  adversarial: 0
  gradient_clip: 0 # The largest norm of each network's gradient.
  loss: null # Your own, as {_target_: module.function, ...}, in place of the cross-entropy.
  one_vs_all_loss: null
  initialiser: null
  precision: float32 # float32, bf16, float64, auto (bf16 on a GPU that has it) or fastest (on a CPU too).
  tf32: false
  augmentation: {flip: false, shift: 0, scale: null, crop: null, jitter: 0, zoom: 0, rotate: 0}

# For parallel=slurm. Any other argument of submitit's SlurmExecutor can be added with +.
slurm:
  partition: null
  account: null
  gpus_per_node: 1
  cpus_per_task: 8
  mem: null
  time: 1440 # Minutes. A job that runs out is requeued, and resumes.
  array_parallelism: 256
  max_requeues: 20

hydra:
  run:
    dir: outputs/${name}/${oc.env:OVNNI_STAMP,run}
  sweep:
    dir: outputs/${name}/${oc.env:OVNNI_STAMP,sweep}
  output_subdir: null
  callbacks:
    report:
      _target_: ovnni.cli.sweep_report.SweepReport
  help:
    template: |
      ovnni train [--out DIR] [-m] [+experiment=NAME] [+budget=smoke|laptop] [GROUP=CHOICE] [SETTING=VALUE]...

      -m sweeps over values with commas, and --cfg job prints the config without running it.
      `ovnni train RUN/config.yaml` starts from an earlier run's settings.
      `ovnni check` takes the same arguments, and only shows how the data is read.

      Groups and their choices:

      $APP_CONFIG_GROUPS
      Settings:

      $CONFIG
