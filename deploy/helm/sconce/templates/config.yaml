apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sconce.metadata" . | nindent 2 }}
data:
  sconce.toml: {{ toJson .Values.config }}
