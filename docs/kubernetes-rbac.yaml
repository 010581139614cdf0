# The permissions of one acc_jupyter user. Change the namespace `ml` and the group `acc-users`, then apply.
# Only the first four rules are needed to launch. docs/kubernetes.md says what is lost without each of the others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: acc-jupyter, namespace: ml}
rules:
  # Needed.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [create, get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  # Recommended.
  - {apiGroups: [""], resources: [events, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
  # To mount S3 buckets, together with the last rule of the ClusterRole.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
  # With Kueue.
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, delete]}
  - {apiGroups: [visibility.kueue.x-k8s.io], resources: [localqueues/pendingworkloads], verbs: [get]}
  # With kuberay: true.
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: acc-jupyter, namespace: ml}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: acc-jupyter}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: acc-users}]
---
# To see what is free. It shows every pod's spec, in every namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: acc-jupyter}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
  # To mount S3 buckets. Whoever may create a PersistentVolume can reach any node's files, so it is off by default.
  # - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: acc-jupyter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: acc-jupyter}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: acc-users}]
