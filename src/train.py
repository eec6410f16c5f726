"""`python -m src.train`: the same program as `ovnni train`."""

import sys

from ovnni.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
