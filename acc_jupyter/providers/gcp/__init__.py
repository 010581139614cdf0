"""Cloud TPU VMs and pods."""
