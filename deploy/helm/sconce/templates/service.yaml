apiVersion: v1
kind: Service
metadata:
  {{- include "sconce.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "sconce.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.service.port }}, targetPort: http }
