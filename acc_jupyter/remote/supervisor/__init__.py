"""One on each host. It owns the kernel, Ray and the scripts there, and on the head it keeps the hub running."""
