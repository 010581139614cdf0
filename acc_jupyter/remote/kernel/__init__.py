"""The process that keeps one host's variables: an IPython shell, with JAX initialised."""
