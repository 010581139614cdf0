"""`infra: k8s[/context]`. The official client takes a while to import, so it is imported at the first request."""
