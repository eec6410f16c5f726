accelerator: auto # cpu, cuda or mps
devices: 1
members_per_device: null # Processes on each device. By default one, in which small networks share a GPU.
threads: null # For each process. By default they share the machine's.
workers: null # Threads that read image files.
compile: false
