{{- define "sconce.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sconce" .Release.Name) (contains "sconce" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" | quote -}}
{{- end }}

{{- define "sconce.selector" -}}
app.kubernetes.io/name: sconce
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sconce.metadata" -}}
name: {{ include "sconce.name" . }}
labels:
  {{- include "sconce.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
