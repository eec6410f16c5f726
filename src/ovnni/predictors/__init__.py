"""One file for each scoring rule; saving and loading need only torch and safetensors."""
