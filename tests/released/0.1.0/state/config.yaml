version: 1
infra: [gcp/us-east5, ssh/lab]
ssh:
  lab: [one, ada@two]
kubernetes: {namespace: research, queue: shared}
gcp: {project: acme-research}
aws: {profile: lab}
