{{- if not .Values.secrets.database.name -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sconce.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.storage.size }}
{{- end }}
