apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "omnistat-lite.metadata" . | nindent 2 }}
{{- if eq .Values.platform "openshift" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "omnistat-lite.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - kind: ServiceAccount
    name: {{ include "omnistat-lite.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- else if ne .Values.platform "k8s" }}
{{- fail "platform must be k8s or openshift" }}
{{- end }}
