apiVersion: v1
kind: ServiceAccount
metadata:
  name: damond
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: damond
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: damond
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: damond
subjects:
  - kind: ServiceAccount
    name: damond
