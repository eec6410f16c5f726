accelerator: auto # cpu, cuda or mps
devices: 1
threads: null # For each process. By default they share the machine's.
workers: null # Processes that read image files.
compile: false
