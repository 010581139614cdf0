"""EC2 instances with Inferentia, Trainium or NVIDIA GPUs."""
