"""SSH hosts, Cloud TPU and EC2, against stand-in machines that run a real sshd and the real start-up scripts."""
