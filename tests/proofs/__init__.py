"""What can be shown about GPU kernels without a GPU. docs/targets.md lists it."""
