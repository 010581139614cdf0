"""What the providers of whole machines share: SSH, the scripts that run over it, and the ways of a cloud's VMs."""
