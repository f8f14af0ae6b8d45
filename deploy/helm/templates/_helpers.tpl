{{- define "omnistat-lite.name" -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
{{- fail "The release's name becomes a service's, so it must begin with a letter and have no dot" }}
{{- end }}
{{- printf "%s-collector" .Release.Name }}
{{- end }}

{{- /* A value as it was typed. Helm takes true and 8 for what they look like, and Kubernetes wants text. */}}
{{- define "omnistat-lite.text" -}}
{{- if and (kindIs "float64" .) (eq (floor .) .) }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{- define "omnistat-lite.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "omnistat-lite.metadata" -}}
name: {{ include "omnistat-lite.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "omnistat-lite.labels" . | nindent 2 }}
{{- end }}

{{- define "omnistat-lite.port" -}}
{{- if not (has .Values.service.type (list "ClusterIP" "NodePort")) }}
{{- fail "service.type must be ClusterIP or NodePort" }}
{{- end }}
{{- (get .Values.service .Values.service.type).port }}
{{- end }}

{{- /* The name of the secret that holds the token. It is empty if there is to be no token. */}}
{{- define "omnistat-lite.tokenSecret" -}}
{{- if .Values.tokenSecret }}
{{- .Values.tokenSecret }}
{{- else if ne (toString .Values.noToken) "true" }}
{{- include "omnistat-lite.name" . }}
{{- end }}
{{- end }}

{{- /* The chart's own token in base64, if it makes one. It is drawn once, so that all templates agree. */}}
{{- define "omnistat-lite.ownToken" -}}
{{- if and (not .Values.tokenSecret) (include "omnistat-lite.tokenSecret" .) }}
{{- if not (hasKey .Release "token") }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "omnistat-lite.name" .) }}
{{- $_ := set .Release "token" (dig "data" "token" "" $installed | default (randAlphaNum 48 | b64enc)) }}
{{- end }}
{{- .Release.token }}
{{- end }}
{{- end }}
